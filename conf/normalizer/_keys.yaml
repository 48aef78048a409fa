_target_: speecheval.scoring.normalizers.make_normalizer
language: null # For basic: the language whose case rules and suffixes apply, such as tr or fi.
replacements: null # A file of `old words => new words` lines.
merge_compounds: false # Count `any one` as correct for `anyone`, and the reverse.
