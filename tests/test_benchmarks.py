"""What the quick benchmark concludes from its measurements. Nothing here is timed."""

import pytest

from benchmarks import data, detection, harness, photos, preparing, quick, small_records
from benchmarks.harness import Comparison, Result, Row


@pytest.mark.parametrize(("rate", "holds"), [(390, True), (300, True), (270, False)])
def test_it_fails_well_under_the_published_ratio_to_the_best_peer(
    tmp_path, monkeypatch, capsys, rate, holds
):
    rates = {"ours": rate, "slow": 10, "best": 200}
    results = {name: Result(rates=[each] * 3) for name, each in rates.items()}
    (tmp_path / "manual.md").write_text("| Work | Peer | Ratio |\n| Sums | by hand | 2.0x |\n")
    monkeypatch.setattr(quick, "MANUAL", tmp_path / "manual.md")
    monkeypatch.setattr(harness, "measure", lambda *_, **__: results)
    row = Row("", 1, dict.fromkeys(rates), [Comparison("Sums", "ours", ["slow", "best"], True)])
    assert quick.run([row], None, 3) is holds
    assert f"| Sums | best | {rate / 200:.2f}x | 2.0x |" in capsys.readouterr().out


def test_the_readme_gives_the_manuals_figure_for_each_headline(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "labelled_photos", lambda places: [])
    places = data.Places(tmp_path, None, None, tmp_path)
    monkeypatch.setattr(detection, "train_count", lambda places: 1)
    rows = [row(places) for row in (photos.row, detection.row, preparing.photos_row)]
    rows.append(small_records.row("", data.token_ids, 1))
    titles = [each.title for row in rows for each in quick.headlines(row).comparisons]
    manual = quick.published(quick.MANUAL.read_text())
    readme = quick.published((quick.MANUAL.parent.parent / "README.md").read_text())
    assert readme == {title: manual[title] for title in titles}
