def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", [1, 2, 3] if metafunc.config.getoption("--soak") else [1])
