"""`data.group_by`: segments are transcribed one by one, then joined and scored as groups."""
