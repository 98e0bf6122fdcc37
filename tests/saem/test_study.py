import sys

from benchmarks import ula_against_mala


def test_the_quick_study_resumes_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["study", "--quick", "--output", str(tmp_path)])
    ula_against_mala.main()
    assert (tmp_path / "ula_against_mala.png").exists()
    results = tmp_path / "results.csv"
    first, *rest = results.read_text().splitlines()

    results.write_text("\n".join([*rest, ""]))
    ula_against_mala.main()
    assert results.read_text().splitlines() == [*rest, first]
