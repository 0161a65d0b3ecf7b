#include "intercept/direct/signature.h"

#include "base/pages.h"

#define TAG_NONE 0
#define TAG_OTHER UINT32_MAX          /* A string, say. No detector looks at those. */
#define LEAST_CONCRETE (-(1ll << 62)) /* Below this, a c10::SymInt holds a pointer. */

typedef enum {
  TENSOR,
  OPTIONAL_TENSOR,
  SCALAR,
  OPTIONAL_SCALAR,
  INTEGER,
  OPTIONAL_INTEGER,
  SYMBOLIC,
  OPTIONAL_SYMBOLIC,
  TRUTH,
  OPTIONAL_TRUTH,
  ENUMERATOR,
  OPTIONAL_ENUMERATOR,
  REAL,
  INTEGERS,
  OPTIONAL_INTEGERS,
  TENSORS,
  TENSORS_OF_ANY_KIND,
  SCALARS,
  BOXED_LIST,
  OPTIONAL_DEVICE,
  OPTIONAL_GENERATOR,
  OTHER,
} Type;

static const struct {
  const char *text;
  Type type;
  Passing passing;
} types[] = {
    {"at::Tensor const&", TENSOR, PASSED_WORD},
    {"at::Tensor&", TENSOR, PASSED_WORD},
    {"std::optional<at::Tensor> const&", OPTIONAL_TENSOR, PASSED_WORD},
    {"c10::Scalar const&", SCALAR, PASSED_WORD},
    {"std::optional<c10::Scalar> const&", OPTIONAL_SCALAR, PASSED_WORD},
    {"long", INTEGER, PASSED_WORD},
    {"std::optional<long>", OPTIONAL_INTEGER, PASSED_TWO_WORDS},
    {"c10::SymInt", SYMBOLIC, PASSED_WORD},
    {"std::optional<c10::SymInt>", OPTIONAL_SYMBOLIC, PASSED_WORD},
    {"bool", TRUTH, PASSED_WORD},
    {"std::optional<bool>", OPTIONAL_TRUTH, PASSED_WORD},
    {"c10::ScalarType", ENUMERATOR, PASSED_WORD},
    {"c10::MemoryFormat", ENUMERATOR, PASSED_WORD},
    {"std::optional<c10::ScalarType>", OPTIONAL_ENUMERATOR, PASSED_WORD},
    {"std::optional<c10::Layout>", OPTIONAL_ENUMERATOR, PASSED_WORD},
    {"std::optional<c10::MemoryFormat>", OPTIONAL_ENUMERATOR, PASSED_WORD},
    {"double", REAL, PASSED_REAL},
    {"c10::ArrayRef<long>", INTEGERS, PASSED_TWO_WORDS},
    {"c10::ArrayRef<c10::SymInt>", INTEGERS, PASSED_TWO_WORDS},
    {"c10::OptionalArrayRef<long>", OPTIONAL_INTEGERS, PASSED_THREE_WORDS},
    {"c10::OptionalArrayRef<c10::SymInt>", OPTIONAL_INTEGERS, PASSED_THREE_WORDS},
    {"c10::ArrayRef<at::Tensor>", TENSORS, PASSED_TWO_WORDS},
    {"c10::IListRef<at::Tensor> const&", TENSORS_OF_ANY_KIND, PASSED_WORD},
    {"c10::ArrayRef<c10::Scalar>", SCALARS, PASSED_TWO_WORDS},
    {"c10::List<std::optional<at::Tensor> > const&", BOXED_LIST, PASSED_WORD},
    {"std::optional<c10::Device>", OPTIONAL_DEVICE, PASSED_WORD},
    {"std::optional<at::Generator>", OPTIONAL_GENERATOR, PASSED_WORD},
    {"c10::Device", OTHER, PASSED_WORD},
    {"std::basic_string_view<char, std::char_traits<char> >", OTHER, PASSED_TWO_WORDS},
};

static const char *add_parameter(Signature *signature, Taken *taken, const char *text) {
  for (size_t i = 0; i < COUNT(types) && signature->count < MAX_PARAMETERS; i++) {
    if (!starts_with(text, types[i].text)) continue;
    const char *end = text + strlen(types[i].text);
    if (*end != ')' && !starts_with(end, ", ")) continue;
    signature->parameters[signature->count].type = types[i].type;
    signature->parameters[signature->count++].slot = registers_take(taken, types[i].passing);
    return end;
  }
  return NULL;
}

bool signature_parse(Signature *signature, const char *text, Returns returns) {
  *signature = (Signature){.returns = returns};
  Taken taken = registers_start(returns >= RETURNS_SCALAR);
  const char *at = strchr(text, '(');
  while (at && *at != ')') at = add_parameter(signature, &taken, at + (*at == '(' ? 1 : 2));
  signature->stack_words = taken.stack;
  return at && !at[1] && returns != RETURNS_UNKNOWN;
}

/* c10::Scalar */
typedef struct {
  enum { HOLDS_REAL, HOLDS_INTEGER, HOLDS_TRUTH = 4 } tag;
  _Alignas(16) int64_t bits;
} Scalar;

/* c10::ArrayRef */
typedef struct {
  const char *items;
  size_t count;
} Array;

static bool can_read(const Reading *reading, const void *address, size_t bytes) {
  return !reading->is_careful || !bytes || pages_are_mapped(address, bytes);
}

/* A std::optional has this flag right behind its value. */
static bool is_given(Reading *reading, const void *optional, size_t value_bytes, Value *value) {
  bool is_there = ((const char *)optional)[value_bytes];
  reading->form = reading->form * 2 + is_there;
  *value = (Value){.tag = is_there ? TAG_OTHER : TAG_NONE};
  return is_there;
}

static bool put(Value *value, uint64_t tag, int64_t bits) {
  *value = (Value){.integer = bits, .tag = (uint32_t)tag};
  return true;
}

static bool put_tensor(Value *value, const void *tensor) {
  return put(value, torch_layout.tag_tensor, *(int64_t *)tensor);
}

static bool put_integer(Value *value, const void *integer) {
  return put(value, torch_layout.tag_int, *(int64_t *)integer) && value->integer >= LEAST_CONCRETE;
}

static bool put_scalar(Value *value, const void *given) {
  const Scalar *scalar = given;
  if (scalar->tag == HOLDS_TRUTH) return put(value, torch_layout.tag_bool, scalar->bits != 0);
  if (scalar->tag == HOLDS_REAL) return put(value, torch_layout.tag_double, scalar->bits);
  return scalar->tag == HOLDS_INTEGER && put(value, torch_layout.tag_int, scalar->bits);
}

static bool put_noted_scalar(Reading *reading, Value *value, const Scalar *scalar) {
  reading->form = reading->form * 8 + scalar->tag;
  return put_scalar(value, scalar);
}

/* Of a boxed list, only the range of its items is ever read. */
static void put_range(Value *value, const Values *range) {
  put(value, torch_layout.tag_list, (int64_t)((uintptr_t)range - torch_layout.list_items));
}

static inline bool put_list(Reading *reading, Value *value, const Array *array, size_t item_bytes,
                            bool (*put_item)(Value *, const void *)) {
  if (array->count >= MAX_VALUES - reading->used || !can_read(reading, array->items, array->count * item_bytes))
    return false;
  Values *range = &reading->room[reading->used].list;
  Value *items = (Value *)(range + 1);
  reading->used += 1 + array->count;
  *range = (Values){items, items + array->count};
  put_range(value, range);
  for (size_t i = 0; i < array->count; i++)
    if (!put_item(&items[i], array->items + i * item_bytes)) return false;
  return true;
}

static bool read_argument(Reading *reading, Value *value, Type type, const void *passed) {
  const char *object = *(const char *const *)passed; /* For the types that are passed by address. */
#define REACHES(bytes) can_read(reading, object, bytes)
  const size_t word = sizeof(int64_t);
  switch (type) {
    case TENSOR:
      return REACHES(word) && put_tensor(value, object);
    case OPTIONAL_TENSOR:
      return REACHES(word + 1) && (!is_given(reading, object, word, value) || put_tensor(value, object));
    case SCALAR:
      return REACHES(sizeof(Scalar)) && put_noted_scalar(reading, value, (const Scalar *)object);
    case OPTIONAL_SCALAR:
      return REACHES(sizeof(Scalar) + 1) && (!is_given(reading, object, sizeof(Scalar), value) ||
                                             put_noted_scalar(reading, value, (const Scalar *)object));
    case INTEGER:
      return put_integer(value, passed);
    case OPTIONAL_INTEGER:
      return !is_given(reading, passed, word, value) || put_integer(value, passed);
    case SYMBOLIC:
      return REACHES(word) && put_integer(value, object);
    case OPTIONAL_SYMBOLIC:
      return REACHES(word + 1) && (!is_given(reading, object, word, value) || put_integer(value, object));
    case TRUTH:
      return put(value, torch_layout.tag_bool, *(const uint8_t *)passed);
    case OPTIONAL_TRUTH:
      return !is_given(reading, passed, 1, value) || put(value, torch_layout.tag_bool, *(const uint8_t *)passed);
    case ENUMERATOR:
      return put(value, torch_layout.tag_int, *(const int8_t *)passed);
    case OPTIONAL_ENUMERATOR:
      return !is_given(reading, passed, 1, value) || put(value, torch_layout.tag_int, *(const int8_t *)passed);
    case REAL:
      return put(value, torch_layout.tag_double, *(const int64_t *)passed);
    case INTEGERS:
      return put_list(reading, value, passed, word, put_integer);
    case OPTIONAL_INTEGERS:
      return !is_given(reading, passed, sizeof(Array), value) || put_list(reading, value, passed, word, put_integer);
    case TENSORS:
      return put_list(reading, value, passed, word, put_tensor);
    case TENSORS_OF_ANY_KIND: /* A tag of 0 behind it says that it is an array. */
      return REACHES(sizeof(Array) + sizeof(int)) && !*(const int *)(object + sizeof(Array)) &&
             put_list(reading, value, (const Array *)object, word, put_tensor);
    case SCALARS:
      return put_list(reading, value, passed, sizeof(Scalar), put_scalar);
    case BOXED_LIST:
      return REACHES(word) && put(value, torch_layout.tag_list, *(const int64_t *)object);
    case OPTIONAL_DEVICE:
      is_given(reading, passed, 2, value);
      return true;
    case OPTIONAL_GENERATOR:
      if (!REACHES(word + 1)) return false;
      is_given(reading, object, word, value);
      return true;
    case OTHER:
      break;
  }
  return put(value, TAG_OTHER, 0);
}

bool signature_read_arguments(const Signature *signature, const Registers *registers, Reading *reading) {
  Value *values = &reading->room->value;
  reading->values = (Values){values, values + signature->count};
  reading->used = (size_t)signature->count;
  reading->form = 1;
  for (int i = 0; i < signature->count; i++) {
    const void *passed = registers_at(registers, signature->parameters[i].slot);
    if (!read_argument(reading, &values[i], signature->parameters[i].type, passed)) return false;
  }
  return true;
}

Values signature_read_results(const Signature *signature, const Registers *registers, Reading *reading) {
  Value *values = &reading->room->value;
  const char *const *object = registers->result;
  int count = signature->returns != RETURNS_NOTHING;
  if (signature->returns == RETURNS_REFERENCE) {
    put_tensor(values, (const void *)registers->returned[0]);
  } else if (signature->returns >= RETURNS_TENSOR) {
    count = 1 + (int)(signature->returns - RETURNS_TENSOR);
    for (int i = 0; i < count; i++) put_tensor(&values[i], &object[count - 1 - i]); /* A std::tuple lies backwards. */
  } else {
    put(values, TAG_OTHER, 0);
  }
  return (Values){values, values + count};
}
