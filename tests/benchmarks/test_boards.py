import shutil

from bundlebench import leaderboard
from bundlebench.records.store import write_record
from tests.boards.factory import full_board


def test_leaderboard_on_a_thousand_records(benchmark, tmp_path):
    for record in full_board(seeds=5):
        write_record(tmp_path, record)

    def without_figures():
        shutil.rmtree(tmp_path / "shop/figures", ignore_errors=True)

    assert len(benchmark.pedantic(leaderboard, (tmp_path,), setup=without_figures, rounds=3)) == 2
