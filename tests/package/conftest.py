from tests.search.conftest import toy, toy_encoder  # noqa: F401
