import json

import numpy as np
import pytest

import footage
import kit
from casl_runtime.api import CaslError, Recording
from casl_runtime.sources.tub import Tub
from kit import MS

ANGLES = [index / 20 - 0.5 for index in range(20)]


def rewritten(tub, change):
    lines = (tub / "catalog_0.catalog").read_text().splitlines()
    (tub / "catalog_0.catalog").write_text("\n".join(change(lines)))
    return Tub(tub)


def gaps_ms(tub):
    return (np.diff([frame.time_ns for frame in tub.frames]) // MS).tolist()


def test_steering_right_is_a_negative_turn_and_deleted_records_leave_a_gap(tmp_path):
    tub = Tub(footage.write_tub(tmp_path, ANGLES, deleted=[0, 5, 6]))
    kept = [angle for index, angle in enumerate(ANGLES) if index not in (0, 5, 6)]
    assert [frame.twist for frame in tub.frames] == [(0.4, 0, -angle) for angle in kept]
    assert (gaps_ms(tub)[:5], tub.rate_hz, tub.losses) == ([50, 50, 50, 150, 50], 20, [])


def test_corrupt_lines_are_skipped_and_counted_and_stray_catalogs_are_not_read(tmp_path):
    footage.write_tub(tmp_path, ANGLES)
    (tmp_path / "catalog_7.catalog").write_bytes((tmp_path / "catalog_0.catalog").read_bytes())
    tub = rewritten(tmp_path, lambda lines: [*lines[:3], "\0" * 90, lines[4][:40] + lines[5], "[]", *lines[6:]])
    assert (len(tub.frames), tub.losses) == (17, ["catalog_0.catalog: 3 corrupt lines were skipped"])


def test_a_converted_tub_is_timed_at_donkeycars_usual_rate(tmp_path):
    tub = Tub(footage.write_tub(tmp_path, ANGLES, period_ms=3, deleted=[2]))
    assert (gaps_ms(tub)[:3], tub.rate_hz) == ([50, 100, 50], 20)


def test_a_clock_that_goes_back_is_a_break_and_an_autopilots_steering_is_unknown(tmp_path):
    def second_session(lines):
        records = list(map(json.loads, lines))
        for record in records[10:]:
            record |= {"_timestamp_ms": record["_timestamp_ms"] - 10**9, "user/mode": "local"}
        return map(json.dumps, records)

    tub = rewritten(footage.write_tub(tmp_path, ANGLES), second_session)
    assert gaps_ms(tub)[8:11] == [50, 2000, 50]
    assert np.isnan([frame.twist[0] for frame in tub.frames]).tolist() == [False] * 10 + [True] * 10


def test_a_tub_replays_and_a_missing_picture_is_counted(tmp_path):
    tub = footage.write_tub(tmp_path / "tub", ANGLES)
    (tub / "images/4_cam_image_array_.jpg").unlink()
    result = kit.casl("replay", "mining", tub, "--mute", "microphone")
    assert result["steps"] == 10
    assert "1 readings dropped (a picture cannot be read" in result["lost"][0]
    assert "has one camera and nothing for microphone" in kit.refusal("replay", "mining", tub)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("manifest.json", "{}", "is not a Donkeycar tub's manifest"), ("record_1.json", "{}", "convert_to_tub_v2.py")],
)
def test_what_is_not_quite_a_tub_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(CaslError, match=message):
        Recording(tmp_path)
