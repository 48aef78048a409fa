_target_: speecheval.scoring.normalizers.make_normalizer
language: null # For basic, such as tr, whose I is the capital of a dotless i.
replacements: null # A file of `old words => new words` lines.
merge_compounds: false # `any one` against `anyone` costs nothing.
