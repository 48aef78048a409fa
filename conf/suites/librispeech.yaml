# LibriSpeech's dev and test splits. They are downloaded, unless data.path names your copy.
dev-clean: {layout: librispeech, split: dev-clean, language: en}
dev-other: {layout: librispeech, split: dev-other, language: en}
test-clean: {layout: librispeech, split: test-clean, language: en}
test-other: {layout: librispeech, split: test-other, language: en}
