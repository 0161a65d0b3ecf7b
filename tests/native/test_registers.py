"""Where the C++ ABI puts arguments, against the compiler.

`CROSS` names another machine's tools and launcher, as in "aarch64-linux-gnu- qemu-aarch64 -L /usr/aarch64-linux-gnu".
"""

import os
import random
import subprocess
from pathlib import Path

NATIVE = Path(__file__).parents[2] / "src/tensorsan/native"
# Each C++ type, with how it is passed, and how many words of it are checked.
TYPES = {
    "long": ("PASSED_WORD", 1),
    "double": ("PASSED_REAL", 1),
    "Two": ("PASSED_TWO_WORDS", 2),
    "Three": ("PASSED_THREE_WORDS", 3),
}
RESULTS = {"long": "7", "double": "2.5", "Two": "Two{8, 9}", "Object": "Object{10}"}
START = r"""
#include <stdio.h>
#include <stdlib.h>
#include <initializer_list>
extern "C" {
#include "intercept/direct/registers.h"
}
#define EXPECT(condition) if (!(condition)) fprintf(stderr, "line %d\n", __LINE__), abort()
struct Two { long a, b; };
struct Three { long a, b, c; };
struct Object { long a; ~Object() {} };
template <class T> bool same(const T &a, const T &b) { return !memcmp(&a, &b, sizeof a); }
struct Argument { Passing passing; size_t bytes; const void *value; };
static struct { std::initializer_list<Argument> *arguments; void *function; bool returns_object; size_t index; } next;
static bool throws;
static int entered;

extern "C" void direct_enter(Registers *registers, size_t index) {
  EXPECT(index == next.index);
  Taken taken = registers_start(next.returns_object);
  for (Argument each : *next.arguments)
    EXPECT(!memcmp(registers_at(registers, registers_take(&taken, each.passing)), each.value, each.bytes));
  entered++;
  registers_forward(registers, next.function, taken.stack);
  if (next.returns_object) EXPECT(*(long *)registers->result == 10);
}
"""


def one_signature(number, chance):
    """A function that checks its arguments, and one that calls it through an entry point."""
    types, result = chance.choices(list(TYPES), k=chance.randrange(17)), chance.choice(list(RESULTS))
    if number % 10 == 0:
        types = ["double"] * 10 + types[:6]
    names = [f"v{number}_{i}" for i in range(len(types))]
    values = [", ".join(str(chance.randrange(1 << 40)) for _ in range(TYPES[kind][1])) for kind in types]
    described = [f"{{{TYPES[kind][0]}, sizeof {name}, &{name}}}" for kind, name in zip(types, names, strict=True)]
    index = chance.choice([0, 2047, chance.randrange(2048)])
    return f"""
        {" ".join(f"static const {k} {n}{{{v}}};" for k, n, v in zip(types, names, values, strict=True))}
        static {result} f{number}({", ".join(f"{kind} a{i}" for i, kind in enumerate(types))}) {{
          EXPECT((uintptr_t)__builtin_frame_address(0) % 16 == 0);
          {" ".join(f"EXPECT(same(a{i}, {name}));" for i, name in enumerate(names))}
          if (throws) throw {number};
          return {RESULTS[result]};
        }}
        static void try{number}() {{
          std::initializer_list<Argument> arguments = {{{", ".join(described)}}};
          next = {{&arguments, (void *)f{number}, {int(result == "Object")}, {index}}};
          auto entry = (decltype(&f{number}))(registers_entries + {index} * ENTRY_BYTES);
          throws = false;
          EXPECT(same<{result}>(entry({", ".join(names)}), ({RESULTS[result]})));
          throws = true;
          try {{ entry({", ".join(names)}); abort(); }} catch (int thrown) {{ EXPECT(thrown == {number}); }}
        }}
    """


def test_calls_of_any_signature_pass_through_unchanged(tmp_path):
    prefix, *launcher = os.environ.get("CROSS", "").split() or [""]
    chance, count = random.Random(0), 100
    calls = " ".join(f"try{number}();" for number in range(count))
    source = START + "".join(one_signature(number, chance) for number in range(count))
    (tmp_path / "main.cpp").write_text(f'{source}\nint main() {{ {calls} printf("%d", entered); }}')
    flags = ["-O1", f"-I{NATIVE}"]
    subprocess.run([f"{prefix}gcc", *flags, "-c", NATIVE / "intercept/direct/registers.c"], cwd=tmp_path, check=True)
    subprocess.run([f"{prefix}g++", *flags, "main.cpp", "registers.o"], cwd=tmp_path, check=True)
    done = subprocess.run([*launcher, tmp_path / "a.out"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, str(2 * count)), done.stderr
