def pytest_configure(config):
    config.addinivalue_line("markers", "soak: takes many minutes, so runs only with -m soak")


def pytest_collection_modifyitems(config, items):
    if "soak" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]
