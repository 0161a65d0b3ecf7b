"""Files for `lint` that grow in one way each. A shape takes a size, and gives the file's text."""

import json

TORCH = "import torch\n"
CUDA = "#include <torch/extension.h>\n"
USUAL_LENGTH, USUAL_NESTING = 200, 4  # Repeats of a few lines, and levels.
NESTS = 20  # In one file, so that it takes a time that can be measured.


def repeated(head, each, tail=""):
    return lambda n: head + "".join(each.replace("@", str(i)).replace("$", str(i + 1)) for i in range(n)) + tail


def in_function(each, first="", last=""):
    return repeated(f"{TORCH}def f(lib, x: torch.Tensor, c):\n {first or 'pass'}\n", each, f" {last or 'pass'}\n")


def in_cpp(each, first="", last=""):
    return repeated(f"{CUDA}at::Tensor f(at::Tensor x, bool c) {{\n{first}\n", each, f"{last}\n}}\n")


def blocks(opening, closing=""):
    def nest(n):
        level = ["{0}" + opening, "{0}    t@ = x.contiguous()", "{0}    x.add_(lib.k(t@.data_ptr()))"]
        opened = [line.format("    " * (i + 1)).replace("@", str(i)) for i in range(n) for line in level]
        closed = ["    " * (i + 1) + closing for i in reversed(range(n)) if closing]
        return "\n".join(["def f(lib, x: torch.Tensor, c):", *opened, *closed, ""])

    return lambda n: TORCH + nest(n) * NESTS


def wrapped(pattern, core):
    def expression(n):
        code = core
        for i in range(n):
            code = pattern.replace("@", str(i)).replace("$", code)
        return code

    return expression


def expressions(pattern):
    line = wrapped(pattern, "x.contiguous()")
    return lambda n: TORCH + f"def f(lib, x: torch.Tensor, c):\n y = {line(n)}\n lib.k(y.data_ptr())\n" * NESTS * 4


def cpp_nest(pattern, core, around="$"):
    body = wrapped(pattern, core)
    return lambda n: CUDA + f"void f(at::Tensor x, bool c) {{\n{around.replace('$', body(n))}\n}}\n" * NESTS


def notebook(cells):
    def save(n):
        code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells(n)]
        return json.dumps({"cells": code, "nbformat": 4}, indent=1)

    return save


CPP_LEVEL = "auto t@ = x.contiguous();\nfloat* p@ = t@.data_ptr<float>();\nk(p@);\nx.add_(1);\n$"
LONG = {
    "functions.py": repeated(TORCH, "g@ = torch.ones(3)\ndef f@(x):\n x[@] = g@\n"),
    "methods.py": repeated(f"{TORCH}class A:\n", " def f@(self, t):\n  self.p = t.abs().data_ptr()\n  q = self.p\n"),
    "classes.py": repeated(TORCH, "g@ = 1\nclass A@:\n def __init__(self):\n  self.x = g@\n  self.x[0] = 1\n"),
    "helpers.py": repeated(TORCH, "def p@(t):\n return t.data_ptr()\ndef f@(lib, t):\n lib.k(p@(t))\n"),
    "variables.py": in_function(" t@ = x.contiguous()\n lib.k(t@.data_ptr())\n"),
    "branches.py": in_function(" t@ = x.abs()\n if c:\n  x = t@.float()\n  x.add_(1)\n"),
    "elif.py": in_function(" elif c == @:\n  t@ = x.abs()\n  t@.add_(1)\n", "if c: pass"),
    "loops.py": in_function(" for i@ in c:\n  t@ = x.abs()\n  t@ += 1\n"),
    "breaks.py": in_function("  t@ = x.abs()\n  if t@: break\n  x += 1\n", "while c:"),
    "try.py": in_function(" try:\n  t@ = x.abs()\n except E:\n  x += 1\n"),
    "with.py": in_function(" with lib.scope():\n  x.abs()\n"),
    "comprehensions.py": in_function(" t@ = [x.abs() for a in c]\n lib.k([t.data_ptr() for t in t@])\n"),
    "closures.py": in_function(" t@ = x.abs()\n g = lambda: t@.data_ptr()\n"),
    "conversions.py": in_function(" x = x.to(c)[:]\n lib.k(x.data_ptr())\n"),
    "list.py": in_function(" t@ = x.abs()\n p.append(t@.data_ptr())\n", "p = []", "lib.k(p)"),
    "tuples.py": in_function(" x = (x, x, x, x, x, x)\n c[0] = x\n"),
    "copies.py": in_function(" t = x[[@]]\n t.add_(1)\n"),
    "unknowns.py": in_function(" c.to(@)\n c.step()\n"),
    "one line.py": repeated(f"{TORCH}lib.k(", "x@.contiguous().data_ptr(), 'é', ", ")\n"),
    "cells.ipynb": notebook(lambda n: [f"import torch\n!ls\nt{i} = torch.ones(3)\nt{i}[0] = 1" for i in range(n)]),
    "magics.ipynb": notebook(lambda n: ["".join(f"%cd {i}\nt{i} = torch.ones(3)\nt{i}[0] = 1\n" for i in range(n))]),
    "functions.cu": repeated(CUDA, "void f@(at::Tensor x) {\n auto t = x.abs();\n k(t.data_ptr(), g.data_ptr());\n}\n"),
    "variables.cu": in_cpp("auto t@ = x.contiguous();\nfloat* p@ = t@.data_ptr<float>();\nk(p@);\n"),
    "one tensor.cu": in_cpp("t = x.abs();\np = t.data_ptr<float>();\nk(p);\n", "at::Tensor t; float* p;"),
    "one pointer.cu": in_cpp("if (c) { p = t.data_ptr<float>(); }\nq = p;\n", "auto t = x.abs(); float *p, *q;"),
    "sums.cu": in_cpp("auto t$ = t@ + t@;\nt$.abs();\n", "auto t0 = 1;"),
    "blobs.cu": in_cpp("auto t@ = at::from_blob(v.data(), {3});\nk(t@);\n", "std::vector<float> v(3);"),
    "launches.cu": in_cpp("k<<<1, 1>>>(x.contiguous().data_ptr<float>());\n"),
    "kernels.cu": repeated(CUDA, "void k(float* p) { p[@] = 1; }\nvoid f@(at::Tensor x) { k(x.cpu().data_ptr()); }\n"),
    "list.cu": in_cpp("x.cpu().data_ptr(),\n", "void* p[] = {", "};"),
    "arguments.cu": in_cpp("x.cpu().data_ptr(),\n", "k(", "0);"),
    "macros.cu": repeated(CUDA, "#define L@(x) \\\n k<<<1, 1, 0, s>>>(x)\n"),
}
DEEP = {
    "for.py": blocks("for i@ in c:"),
    "for, over lists.py": blocks("for i@ in (x, x, x, x, x, x, x, x):"),
    "while.py": blocks("while c:"),
    "if.py": blocks("if c:", "else: x = c"),
    "try.py": blocks("try:", "except E: x = c"),
    "with.py": blocks("with lib.scope():"),
    "def.py": blocks("def g@(x):"),
    "comprehensions.py": expressions("[$ for a@ in c]"),
    "clauses.py": lambda n: expressions(f"[$ {'for a in c ' * n}]")(1),
    "lambdas.py": expressions("map(lambda a@: $, c)"),
    "calls.py": expressions("x.to($)"),
    "sums.py": expressions("$ + x * @"),
    "methods.py": expressions("$.float().t()"),
    "attributes.py": expressions("$.a@.b"),
    "indices.py": expressions("$[x > @]"),
    "conditions.py": expressions("x.abs() if c else $"),
    "for.ipynb": notebook(lambda n: ["!ls\n" + blocks("for i@ in c:")(n)]),
    "for.cu": cpp_nest(f"for (int i@ : c) {{\n{CPP_LEVEL}\n}}", ""),
    "if.cu": cpp_nest(f"if (c) {{\n{CPP_LEVEL}\n}} else {{ x.zero_(); }}", ""),
    "try.cu": cpp_nest(f"try {{\n{CPP_LEVEL}\n}} catch (...) {{}}", ""),
    "lambdas.cu": cpp_nest(f"run([&] {{\n{CPP_LEVEL}\n}});", ""),
    "methods.cu": cpp_nest("$.to(c).t()", "x", "float* p = $.data_ptr<float>();"),
    "sums.cu": cpp_nest("$ + x.cpu().data_ptr<float>()[@]", "1", "auto t = $;"),
    "calls.cu": cpp_nest("k($, x.cpu().data_ptr())", "1", "$;"),
}
