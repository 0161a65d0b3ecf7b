/* The parser of operators' signatures, on random lists of types and on damaged text. */
#include "intercept/direct/signature.h"
#include "model.h"

TorchLayout torch_layout;
void direct_enter(Registers *registers UNUSED, size_t index UNUSED) { abort(); }

static const struct {
  const char *text;
  int passing; /* Or -1 if it cannot be read. */
} samples[] = {
    {"at::Tensor const&", PASSED_WORD},
    {"at::Tensor&", PASSED_WORD},
    {"long", PASSED_WORD},
    {"double", PASSED_REAL},
    {"std::optional<long>", PASSED_TWO_WORDS},
    {"c10::ArrayRef<c10::SymInt>", PASSED_TWO_WORDS},
    {"std::basic_string_view<char, std::char_traits<char> >", PASSED_TWO_WORDS},
    {"c10::OptionalArrayRef<long>", PASSED_THREE_WORDS},
    {"long double", -1},
    {"at::Tensor&&", -1},
    {"std::optional<long> const&", -1},
};

static bool parse_copy(Signature *signature, const char *text, size_t length, Returns returns) {
  char *copy = strndup(text, length); /* So that the sanitizer sees a read past its end. */
  bool is_parsed = signature_parse(signature, copy, returns);
  free(copy);
  return is_parsed;
}

int main(void) {
  uint64_t seed = 1;
  int accepted = 0;
  for (int round = 0; round < 20000; round++) {
    char text[2048] = "at::_ops::op::call(";
    int count = 1 + (int)below(&seed, MAX_PARAMETERS + 2);
    size_t choices = COUNT(samples) - (below(&seed, 4) ? 3 : 0);
    Returns returns = below(&seed, 2) ? RETURNS_TENSOR : RETURNS_REFERENCE;
    Taken taken = registers_start(returns == RETURNS_TENSOR);
    Slot slots[MAX_PARAMETERS + 2];
    bool is_readable = count <= MAX_PARAMETERS;
    for (int i = 0; i < count; i++) {
      size_t pick = below(&seed, choices);
      strcat(strcat(text, samples[pick].text), i + 1 < count ? ", " : ")");
      is_readable &= samples[pick].passing >= 0;
      if (is_readable) slots[i] = registers_take(&taken, samples[pick].passing);
    }
    Signature signature;
    size_t length = strlen(text);
    EXPECT(parse_copy(&signature, text, length, returns) == is_readable);
    if (!is_readable) continue;
    accepted++;
    EXPECT(signature.count == count && signature.stack_words == taken.stack);
    for (int i = 0; i < count; i++)
      EXPECT(signature.parameters[i].slot.area == slots[i].area && signature.parameters[i].slot.index == slots[i].index);
    EXPECT(!parse_copy(&signature, text, length, RETURNS_UNKNOWN));
    EXPECT(!parse_copy(&signature, text, below(&seed, length), returns));
    text[length - 1 - below(&seed, length - strlen("at::_ops::op::call("))] = '?';
    EXPECT(!parse_copy(&signature, text, length, returns));
  }
  EXPECT(accepted > 10000);
  puts("ok");
}
