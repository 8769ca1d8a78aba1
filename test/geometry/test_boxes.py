import pickle

from transfusion_py.geometry.boxes import Boxes, Label


def test_a_track_keeps_its_id_and_velocity_and_still_unpacks_into_nine_fields():
    geometry = [[1, 2, 0, 4, 2, 1.5, 0]] * 4
    velocities = [[3, 0, 0], [3, 0, 0], [4, 0, 0], [float("nan")] * 3]
    track, other_id, faster, detection = Boxes.from_arrays(
        geometry, [Label.CAR] * 4, ids=[1, 2, 1, -1], velocities=velocities
    )
    assert all(track != other and other != track for other in (other_id, faster, detection))
    assert len({track, other_id, faster, detection, pickle.loads(pickle.dumps(track))}) == 4
    assert detection == tuple(track) == ("CAR", 1, 1, 2, 0, 4, 2, 1.5, 0)
    assert repr(track).endswith("yaw=0.0, id=1, vx=3.0, vy=0.0)")
    assert track._asdict() == {**detection._asdict(), "id": 1, "vx": 3, "vy": 0}
    assert track._replace(id=2) == other_id
    assert track._replace(x=5).vx == 3
