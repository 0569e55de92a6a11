import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, store):
    """Every test here runs on both databases."""
    return (
        store if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )
