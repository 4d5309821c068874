import pytest

from tests.check.scripted import ScriptedServer


@pytest.fixture(autouse=True)
def in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(target):
    return ScriptedServer(target)
