"""A pytest plugin that lets a second run, with more libraries installed, do only what the first could not."""

KEY = "structkit/passed"


def pytest_addoption(parser):
    parser.addoption("--record-passed", action="store_true", help="remember the tests that pass")
    parser.addoption("--omit-passed", action="store_true", help="leave out the tests that were remembered")


def pytest_collection_modifyitems(config, items):
    if config.option.omit_passed:
        passed = set(config.cache.get(KEY, []))
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if config.option.record_passed:
        config.cache.set(KEY, [report.nodeid for report in terminalreporter.stats.get("passed", [])])
