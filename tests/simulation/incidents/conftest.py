import pytest

pytest.register_assert_rewrite("tests.simulation.incidents.scene")

from tests.simulation.incidents.scene import Scene  # noqa: E402 (only then are its assertions explained)


@pytest.fixture
def new_scene(caplog):
    scenes = []

    def build(*arguments, **options):
        scenes.append(Scene(*arguments, **options))
        return scenes[-1]

    yield build
    for scene in scenes:
        scene.end()
    assert [record.getMessage() for record in caplog.get_records("call") if record.exc_info] == []
