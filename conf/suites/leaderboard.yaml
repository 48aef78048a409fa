# The Open ASR Leaderboard's public English short-form sets, as of 2026-08-19.
# docs/scoring.md says where its scoring differs from this.
AMI: &leaderboard
  layout: hf
  path: hf-audio/open-asr-leaderboard
  subset: ami_cleaned
  split: test
  language: en
  normalizer: {name: whisper, merge_compounds: true}
Earnings-22: {<<: *leaderboard, subset: earnings22}
GigaSpeech: {<<: *leaderboard, subset: gigaspeech_cleaned}
LS-clean: {<<: *leaderboard, subset: librispeech, split: test.clean}
LS-other: {<<: *leaderboard, subset: librispeech, split: test.other}
SPGISpeech: {<<: *leaderboard, subset: spgispeech}
VoxPopuli: {<<: *leaderboard, subset: voxpopuli_cleaned_aa}
