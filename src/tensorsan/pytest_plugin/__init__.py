"""`pytest --tensorsan`. pytest loads this module in every run, so the rest is imported only with the flag."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from tensorsan import options


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tensorsan").addoption
    add(
        "--tensorsan",
        action="store_true",
        help="fail the tests that misuse tensor memory; the modes and controls of `run` imply it",
    )
    for option in options.USER_OPTIONS.values():
        option.declare(add, "tensorsan-")
    add("--tensorsan-suppress", metavar="FILE", action="append", default=[], help="drop the findings that FILE lists")
    for name in ("json", "sarif", "html"):
        add(f"--tensorsan-{name}", metavar="FILE", help=f"with --tensorsan, write the report as {name.upper()}")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    given = vars(early_config.known_args_namespace)
    if any(given.get(f"tensorsan_{name}") for name in ("suppress", "baseline", "json", "sarif", "html")):
        from tensorsan.pytest_plugin.arguments import join_misleading_files

        join_misleading_files(early_config)
    # Before conftest.py makes its tensors, and before pytest captures the standard streams.
    _start(early_config, given)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{options.PYTEST_MARKER}(*kinds): with --tensorsan, the test must cause these findings"
    )
    _start(config, vars(config.option))  # For when a conftest.py loaded this plugin.


def _start(config: pytest.Config, given: dict[str, object]) -> None:
    is_on = given.get("tensorsan") or any(given.get(f"tensorsan_{name}") for name in options.USER_OPTIONS)
    if is_on and not config.pluginmanager.has_plugin("tensorsan-watcher"):
        from tensorsan.pytest_plugin.starting import set_up

        set_up(config, given)
