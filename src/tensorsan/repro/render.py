"""Writes a program out as a script."""

from __future__ import annotations

import builtins
import functools
import hashlib
import itertools
import keyword
import re
import string
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tensorsan.repro import graph_script, origins, spelling
from tensorsan.repro.buffers import Buffer, Random
from tensorsan.repro.code import TORCH, Call, Code, Module, Shared, Source
from tensorsan.repro.program import OUTPUT, Delete, Program, Statement, Variable, used
from tensorsan.repro.tape import Compilation

RESERVED = {*keyword.kwlist, *dir(builtins), "torch", "ctypes", "cffi", "numba", "np", "F", "dist", "sys", "os", "mmap"}


@dataclass(frozen=True)
class Style:
    title: str = ""
    search_path: tuple[str, ...] = ()  # Where to look for the packages' versions.
    anonymous: bool = False
    compilation: Compilation | None = None


@dataclass
class Script:
    text: str
    imports: list[str] = field(default_factory=list)  # Installed modules whose order does not matter.
    versions: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)  # The project's libraries and code that it needs.


def render(program: Program, style: Style) -> Script:
    return _Renderer(program, style).script()


@functools.cache
def _fingerprint(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return f"# In no package. Its SHA-256 begins with {hashlib.sha256(file.read()).hexdigest()[:12]}.\n"
    except OSError:
        return ""


class _Renderer(string.Formatter):
    def __init__(self, program: Program, style: Style) -> None:
        self.program, self.style = program, style
        self.result = Script("")
        self.modules: dict[Module, None] = {TORCH: None}
        self.loaded: set[Module] = set()
        self.setup: list[str] = []
        self.names: dict[object, str] = {}
        self.taken = set(RESERVED)
        self.temporaries: dict[Variable, Any] = {}
        self.used = set(used(program))

    def script(self) -> Script:
        body = self._compiled(self.style.compilation) if self.style.compilation else self._lines(self.program)
        blocks = [[f'"""{self.style.title}"""'] if self.style.title else [], *self._imports(), self.setup, body]
        text = "\n\n".join("\n".join(block) for block in blocks if block)
        self.result.text = re.sub(r"\n{4,}", "\n\n\n", text) + "\n"
        return self.result

    def _lines(self, statements: Program) -> list[str]:
        is_random = any(isinstance(s.value, Buffer) and isinstance(s.value.fill, Random) for s in statements)
        return ["torch.manual_seed(0)"] * is_random + [line for each in statements for line in self._statement(each)]

    def _compiled(self, compilation: Compilation) -> list[str]:
        steps, inputs = (tuple(s for s in self.program if bool(s.name) is is_step) for is_step in (True, False))
        made, given = ([target for s in part for target in s.targets if target] for part in (steps, inputs))
        results = [variable for variable in made if variable.hint == OUTPUT or variable not in self.used]
        self.used.update(results)
        self.taken.update(("f", "run", "function", "results", "each"))
        input_lines, step_lines, needed = self._lines(inputs), self._lines(steps), used(steps)
        parameters = [self.names[variable] for variable in given if variable in needed]
        return graph_script.lines(compilation, input_lines, parameters, step_lines, [self.names[r] for r in results])

    def _imports(self) -> list[list[str]]:
        modules = sorted(set(self.modules) - self.loaded, key=lambda module: (module.name, module.alias))
        local = [module for module in modules if module.folder]
        standard = {m.name for m in modules if m.name in sys.stdlib_module_names} | ({"sys"} if local else set())
        installed = [module for module in modules if not module.folder and module.name not in standard]
        # An extension may need torch's libraries to be loaded already.
        installed.sort(key=lambda module: module.name.partition(".")[0] not in ("cffi", "numba", "numpy", "torch"))
        self.result.imports = [module.name for module in installed]
        self.result.imports += ["torch._inductor.compile_fx"] * bool(self.style.compilation)
        return [
            [f"import {name}" for name in sorted(standard)],
            *([line for module in group for line in self._import(module)] for group in (installed, local)),
        ]

    def _import(self, module: Module) -> list[str]:
        line = f"import {module.name}{f' as {module.alias}' if module.alias else ''}"
        if module.folder:
            self.result.private.append(f"the extension module {module.file}")
            return [f"sys.path.append({spelling.text(module.folder)})", _fingerprint(module.file) + line]
        version = origins.version(module.name, self.style.search_path)
        if not version or version in self.result.versions:
            return [line]
        self.result.versions.append(version)
        return [f"{line}  # {version}"]

    def _statement(self, statement: Statement) -> list[str]:
        value = statement.value
        if isinstance(value, Buffer):
            return spelling.tensor(self._name(statement.targets[0]), value)
        if isinstance(value, Delete):
            names = [self.names[variable] for variable in value.variables if variable in self.names]
            return [f"del {', '.join(names)}"] if names else []
        if isinstance(value, Module):
            self.loaded.add(value)
            return self._import(value)
        if isinstance(value, Shared):
            return self._define(value)
        targets = [target if target in self.used else None for target in statement.targets]
        if statement.inline and targets[0]:
            self.temporaries[targets[0]] = value
            return []
        code = self.spell(value)
        if not any(targets):
            return [code]
        names = [self._name(target) if target else "_" for target in targets]
        return [f"{', '.join(names)}{',' * (statement.unpacks and len(names) == 1)} = {code}"]

    def _name(self, thing: Any) -> str:
        if thing not in self.names:
            self.names[thing] = next(name for name in _names_like(thing.hint) if name not in self.taken)
            self.taken.add(self.names[thing])
        return self.names[thing]

    def _define(self, shared: Shared) -> list[str]:
        if shared in self.names:
            return []
        self.names[shared] = shared.hint and self._name(shared)
        parts = (Code(self.names[shared]), *shared.definition.parts) if shared.hint else shared.definition.parts
        code = self.spell(Code(shared.definition.template, parts))
        if shared.private:
            self.result.private.append(shared.private)
            code = _fingerprint(shared.library) + code
        return [f"\n\n{code}\n\n" if code.startswith("class ") else code]

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "index":
            items = value if type(value) is tuple and len(value) > 1 else (value,)
            return ", ".join(self._slice(item) if isinstance(item, slice) else self.spell(item) for item in items)
        tree = self.temporaries.get(value, value) if isinstance(value, Variable) else value
        is_compound = isinstance(tree, Code) and tree.template.startswith(("{:operand} ", "{} "))
        return f"({self.spell(value)})" if format_spec == "operand" and is_compound else self.spell(value)

    def _slice(self, item: slice) -> str:
        parts = ["" if part is None else self.spell(part) for part in (item.start, item.stop, item.step)]
        return ":".join(parts).removesuffix(":")

    def spell(self, tree: Any) -> str:
        if isinstance(tree, Variable):
            return self.spell(self.temporaries[tree]) if tree in self.temporaries else self.names[tree]
        if isinstance(tree, Code):
            for line in tree.setup:
                spelled = self.spell(line)
                if isinstance(line, Code) and spelled not in self.setup:
                    self.setup.append(spelled)
            return self.format(tree.template, *tree.parts)
        if isinstance(tree, Call):
            function, arguments = self.spell(tree.function), [self.spell(argument) for argument in tree.args]
            for name, value in tree.kwargs:
                is_plain = name.isidentifier() and not keyword.iskeyword(name)
                arguments.append(f"{name}={self.spell(value)}" if is_plain else f"**{self.spell({name: value})}")
            return f"{function}({', '.join(arguments)})"
        if isinstance(tree, Module):
            self.modules[tree] = None
            self.taken.add(tree.alias or tree.name.partition(".")[0])
            return tree.alias or tree.name
        if isinstance(tree, Shared):
            lines = self._define(tree)
            self.setup += lines
            return self.names[tree]
        if isinstance(tree, Source):
            return self._source(tree)
        return self._literal(tree)

    def _source(self, source: Source) -> str:
        name, text = source.name, source.text
        if self.style.anonymous:
            name, text = source.anonymous_name, source.anonymous_text
        if source not in self.names:
            self.names[source] = name
            self.taken.update(re.findall(r"^def (\w+)", text, re.MULTILINE))
            self.modules.update(dict.fromkeys(source.modules))
            self.setup.append(f"\n\n{text}\n\n")
            self.result.private.append(f"the code of the numba function `{name}`, with its constants")
        return name

    def _literal(self, value: Any) -> str:
        if isinstance(value, (str, bytes)):
            return spelling.text(value)
        if type(value) is list:
            return f"[{', '.join(map(self.spell, value))}]"
        if type(value) is tuple:
            return f"({', '.join(map(self.spell, value))}{',' * (len(value) == 1)})"
        if type(value) is dict:
            return "{" + ", ".join(f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items()) + "}"
        if isinstance(value, slice):
            return f"slice{self.spell((value.start, value.stop, value.step))}"
        if value is None or isinstance(value, (int, float, complex)):
            return spelling.number(value)
        return "..." if value is Ellipsis else "None"


def _names_like(hint: str) -> Iterator[str]:
    yield from ("x", "y", "z", "w") if hint == "x" else (hint,)
    yield from (f"{hint}{number}" for number in itertools.count(2))
