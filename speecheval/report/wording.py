# TRANSITION: results.formatting, and TimingError.describe
from speecheval.results.formatting import percent as percent
from speecheval.results.formatting import points as points
from speecheval.scoring.word_times import CLOSE_MS, FARTHEST_S, TimingError


def timing(found: TimingError) -> str:
    return (
        f"starts are {found.start_mean_ms:.0f} ms off on average and ends "
        f"{found.end_mean_ms:.0f} ms; {found.close:.1%} of {found.words:,} matching words are "
        f"within {CLOSE_MS} ms"
    ) + f", and {found.distant:,} more are over {FARTHEST_S} s away" * bool(found.distant)
