"""`data.group_by`: segments are transcribed one by one, then joined and scored as groups."""

# TRANSITION: import join_missed_speech from speecheval.corpus.groups.joining.
from speecheval.corpus.groups.joining import join_missed_speech

__all__ = ["join_missed_speech"]
