"""A library that was loaded with RTLD_GLOBAL takes the calls that a later one makes to its own bundled code."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from tensorsan.finding import SEVERITIES, Finding
from tensorsan.kinds import Severity
from tensorsan.libraries import mangling, torches
from tensorsan.libraries.elf import GLOBAL
from tensorsan.libraries.library import History, Libraries, Library
from tensorsan.libraries.rules.phrases import makers, paths

# Runtimes that packages bundle and whose versions do not mix, by C++ namespace.
_RUNTIMES = {
    "llvm": "LLVM",
    "mlir": "LLVM",
    "clang": "LLVM",
    "absl": "Abseil",
    "arrow": "Arrow",
    "dnnl": "oneDNN",
    "google": "Protocol Buffers or glog",
    "grpc": "gRPC",
    "grpc_core": "gRPC",
    "re2": "RE2",
}
# LLVM registers options and passes in process-wide tables as it loads, so a second copy rarely survives its import.
_FATAL = "LLVM"
# These are meant to be replaced, or belong to every library.
_EXEMPT = re.compile(
    r"_Z(n[wa]|d[la]|(GV|T[VIS])?Z?N?K?(S[tsabiod]|9__gnu_cxx|10__cxxabiv1))|__|_Unwind_|_(init|fini|end|edata)$|PyInit_"
    r"|(malloc|calloc|realloc|free|posix_memalign|aligned_alloc|memalign|valloc|malloc_usable_size|xerbla_)$"
)

_BEFORE_ADDRESS = re.compile(rb"(?=([\xe8\xe9\x05\x0d\x15\x1d\x25\x2d\x35\x3d]|\x0f[\x80-\x8f]))")
_COMPARED_FUNCTIONS, _COMPARED_BYTES = 200, 4096

_Pair = tuple[Library, Library]  # The library that takes the calls, and the one that loses them.
_Takeovers = dict[_Pair, list[str]]  # With the symbols.


def check(libraries: Libraries) -> Iterator[Finding]:
    """For libraries that are not running, in any order in which they might be loaded."""
    loads_globally = cache(_loads_globally)
    possibilities: defaultdict[str, _Takeovers] = defaultdict(dict)
    reported = set()
    for owners, pairs in _by_owners(_possible(libraries), libraries, only_cpp=True).items():
        likely = {pair: taken for pair, taken in pairs.items() if _is_fatal(*pair, taken) and loads_globally(pair[0])}
        if likely:
            reported.add(frozenset(owners))
            yield _finding("note", likely, is_observed=False)
        else:
            possibilities[_runtime([name for taken in pairs.values() for name in taken])].update(pairs)
    for runtime, pairs in possibilities.items():
        if any(frozenset((host.group, victim.group)) not in reported for host, victim in pairs):
            yield _possibility(runtime, pairs)


def suspects(victims: Iterable[Library], history: History) -> list[_Pair]:
    """Reading all symbols is slow, so an installed package gets that only when something speaks against it."""
    pairs = []
    for victim in victims:
        runtimes = _RUNTIMES.keys() & victim.facts.replaceable
        is_suspect = victim in history.crashed or victim.is_homemade
        for host in history.global_at if runtimes or is_suspect else ():
            if history.offers_symbols(host, victim) and (is_suspect or not runtimes.isdisjoint(host.facts.exports)):
                pairs.append((host, victim))
    return pairs


def check_observed(candidates: list[_Pair], libraries: Libraries, history: History) -> Iterator[Finding]:
    for pairs in _by_owners(candidates, libraries, only_cpp=False).values():
        severities = {pair: _observed_severity(*pair, taken, history) for pair, taken in pairs.items()}
        worst = min(severities.values(), key=SEVERITIES.index)
        yield _finding(worst, {pair: pairs[pair] for pair in pairs if severities[pair] == worst}, is_observed=True)


def _by_owners(
    candidates: Iterable[_Pair], libraries: Libraries, only_cpp: bool
) -> dict[tuple[object, object], _Takeovers]:
    groups: defaultdict[tuple[object, object], _Takeovers] = defaultdict(dict)
    for host, victim in candidates:
        taken = [name for name in _taken(host, victim, libraries) if not only_cpp or mangling.namespace(name)]
        if taken and _are_strangers(host, victim, libraries):
            groups[host.group, victim.group][host, victim] = taken
    return groups


def _possible(libraries: Libraries) -> Iterator[_Pair]:
    exporters = defaultdict(list)
    for library in libraries:
        for space in library.facts.exports:
            exporters[space].append(library)
    for victim in libraries:
        hosts = (
            host
            for space in victim.facts.replaceable
            for host in exporters[space]
            if space in _RUNTIMES or not (host.package or victim.package)
        )
        for host in dict.fromkeys(hosts):
            if _are_strangers(host, victim, libraries) and not host.is_variant_of(victim):
                yield host, victim


def _are_strangers(host: Library, victim: Library, libraries: Libraries) -> bool:
    return host.can_meet(victim) and host.group is not victim.group and not libraries.are_linked(host, victim)


def _taken(host: Library, victim: Library, libraries: Libraries) -> list[str]:
    """The symbols for which the victim has code of its own, in itself or in a dependency, and gets the host's.

    Weak symbols are left out: they are inline functions and templates, which C++ means to be merged.
    """
    offered, symbols = host.symbols.defined, victim.symbols
    wanted = {name: symbols.defined[name] for name in offered.keys() & symbols.defined.keys()}
    wanted = {name: symbol for name, symbol in wanted.items() if symbol.replaceable and symbol.binding == GLOBAL}
    imported = {name for name in offered.keys() & symbols.undefined.keys() if not _EXEMPT.match(name)}
    if imported and not libraries.are_linked(host, victim):
        for dependency in libraries.dependencies(victim) - libraries.dependencies(host):
            if dependency.group is victim.group or dependency.is_homemade:
                wanted.update((name, symbols.undefined[name]) for name in imported & dependency.symbols.defined.keys())
    return sorted(
        name
        for name, symbol in wanted.items()
        if offered[name].binding == GLOBAL
        and (symbol.version is None or offered[name].version in (None, symbol.version))
        and not _EXEMPT.match(name)
    )


def _differing(host: Library, victim: Library, taken: list[str]) -> list[str]:
    """The symbols whose two definitions are evidently not the same code."""
    own = victim.symbols.defined
    differing = [name for name in taken if name not in own or own[name].size != host.symbols.defined[name].size]
    if differing or host.facts.machine != "x86_64":
        return differing
    functions = [name for name in taken if own[name].is_function and own[name].size <= _COMPARED_BYTES]
    functions = functions[:_COMPARED_FUNCTIONS]
    codes = zip(functions, host.code(functions), victim.code(functions), strict=False)
    return [name for name, one, other in codes if _differ_beyond_addresses(one, other)]


def _differ_beyond_addresses(one: bytes, other: bytes) -> bool:
    """In x86-64 code, four bytes of address may follow a call, a jump, a branch or an operand relative to RIP."""
    addresses = {match.end(1) + byte for match in _BEFORE_ADDRESS.finditer(one) for byte in range(4)}
    return any(one[at] != other[at] and at not in addresses for at in range(len(one)))


def _is_fatal(host: Library, victim: Library, taken: list[str]) -> bool:
    return any(_RUNTIMES.get(mangling.namespace(name) or "") == _FATAL for name in _differing(host, victim, taken))


def _observed_severity(host: Library, victim: Library, taken: list[str], history: History) -> Severity:
    differing = _differing(host, victim, taken)
    # Published packages often take each other's zlib or zstd and work, since C libraries keep their interfaces.
    is_fragile = any(map(mangling.namespace, taken)) or (host.is_homemade and victim.is_homemade)
    if victim in history.crashed and host in history.running:
        return "error"
    if is_fragile and (victim in history.loading or (victim in history.running and differing)):
        return "error"
    # A library that only offers a function may mean to replace it. One that calls it too has a copy of its own.
    are_two_copies = any(host.symbols.defined[name].replaceable for name in differing)
    return "warning" if is_fragile and are_two_copies and victim.is_homemade else "note"


def _loads_globally(library: Library) -> bool:
    """Whether its package's Python code loads extension modules, or this library, with RTLD_GLOBAL."""
    if library.package is None or torches.is_part_of_torch(library):  # torch has such code, switched off.
        return False
    stem = library.name.partition(".")[0]
    for text in library.package.python_sources():
        if "RTLD_GLOBAL" in text:
            code = re.sub(r"#.*", "", text)
            call = "setdlopenflags|CDLL|dlopen" if stem in code else "setdlopenflags"
            if re.search(rf"({call})\([^\n]{{0,200}}(\n[^\n]{{0,200}})?RTLD_GLOBAL", code):
                return True
    return False


def _runtime(symbols: list[str]) -> str:
    """A name for the code that most of the symbols belong to."""
    spaces = map(mangling.namespace, symbols)
    counts = Counter(_RUNTIMES.get(space, f"the {space}:: code") if space else "" for space in spaces)
    return _FATAL if _FATAL in counts else max(counts, key=counts.__getitem__) or mangling.demangle(symbols[0])


def _example(runtime: str, pairs: _Takeovers) -> str:
    """A short symbol of the runtime, from the first pair, with two different definitions if there is one."""
    (host, victim), taken = next(iter(pairs.items()))
    names = _differing(host, victim, taken) or taken
    return min(names, key=lambda name: (_RUNTIMES.get(mangling.namespace(name) or "") != runtime, len(name)))


_FOR_MAINTAINERS = "link bundled code with -Wl,--exclude-libs,ALL, or with -Wl,-Bsymbolic-functions"


def _finding(severity: Severity, pairs: _Takeovers, is_observed: bool) -> Finding:
    pairs = dict(sorted(pairs.items(), key=lambda item: -len(item[1])))
    host, victim = next(iter(pairs))
    taken = pairs[host, victim]
    main = [pair for pair, names in pairs.items() if 3 * len(names) >= len(taken)]
    runtime = _runtime(taken)
    symbol = _example(runtime, pairs)
    first, second = makers([host]), makers([victim])
    when = "" if is_observed else f" if {victim.import_name or victim.name} comes second"
    count = f"{len(taken):,} symbols, such as" if len(taken) > 1 else "the symbol"
    outcome = {
        "error": "the two copies do not fit together, and the process crashed",
        "warning": "the two copies differ, so expect a crash, often during the import, or wrong results",
        "note": "this is harmless if the two copies are compatible, or if the first is meant to replace the second",
    }
    if _is_fatal(host, victim, taken):
        outcome["note"] = "two versions of LLVM seldom survive the import; if this one crashes, that is why"
    return Finding(
        kind="library-clash",
        severity=severity,
        message=f"{first} takes the calls that {second} makes to its own copy of {runtime}{when}",
        libraries=paths([*(pair[0] for pair in main), *(pair[1] for pair in main)]),
        symbol=symbol,
        notes=[
            f"{host.name} {'is' if is_observed else 'seems to be'} loaded with RTLD_GLOBAL, "
            f"so the loader prefers it to {victim.name}'s own code\n"
            f"for {count} {mangling.demangle(symbol)}",
            outcome[severity],
        ],
        help=f"{'import' if victim.package else 'load'} {victim.import_name or victim.name} "
        f"before {host.import_name or host.name}, "
        f"or use a version of {host.owner} that is loaded without RTLD_GLOBAL\n"
        f"maintainers of {victim.owner}: {_FOR_MAINTAINERS}",
    )


def _possibility(runtime: str, pairs: _Takeovers) -> Finding:
    involved = [library for pair in pairs for library in pair]
    symbol = _example(runtime, pairs)
    return Finding(
        kind="library-clash",
        severity="note",
        message=f"{makers(involved)} each export a copy of {runtime}",
        libraries=paths(involved),
        symbol=symbol,
        notes=[
            "this is harmless unless one is loaded with RTLD_GLOBAL; it would then take a later one's calls,\n"
            f"such as those to {mangling.demangle(symbol)}"
        ],
        help=f"if the second import crashes, swap the imports\nmaintainers: {_FOR_MAINTAINERS}",
    )
