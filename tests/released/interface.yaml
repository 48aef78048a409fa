# Every name that has been released. Add to this file; never take from it.

python:
  CtcModel: module vocabulary blank features layout subsampling
  Evaluator: ''
  Problem: origin reason id
  RequestError: ''
  Result: run_id folder wer cer rtf rtfx row transcripts
  SpeechevalError: ''
  UnsupportedError: ''
  Utterance: id audio text offset_s duration_s channel speaker origin side via_rate sample_rate meta
    max_overrun_s first_channel sclite track
  compare: ''
  evaluate: ''
  load_results: ''
  score: ''

commands:
  evaluate: >-
    model features data runtime padding normalizer output.dir output.csv precision device batch_size
    threads warmup repeats profile resume timeout_s overlap shards label metric on_unsupported suite
    timestamps calibration decoding scenario
  tune: >-
    model data runtime precision batch_size threads shards calibration margin budget_s max_latency_ms
    max_memory_mb resume format
  runs: >-
    output.dir output.csv select delete format
  compare: >-
    output.dir output.csv baseline candidate margin trace show format metric max_error min_speedup
    max_disagreement retime retime_rounds retime_s ref columns.id columns.text columns.hypothesis
    columns.speaker on_mismatch ref_format hyp_format by
  report: >-
    output.dir output.csv baseline select margin metric retime retime_rounds retime_s columns by
    keywords audio
  score: >-
    normalizer output.dir output.csv ref hyp run on_mismatch columns.id columns.text
    columns.hypothesis columns.speaker to format metric ref_format hyp_format by keywords
  export: >-
    model features runtime padding output.dir output.csv to precision device batch_size as_timed
    calibration
  bench: >-
    model features runtime output.dir output.csv precision device threads batch_size dims values
    inputs seed warmup iterations seconds audio_s sample_rate audio against tolerance profile format
    timeout_s on_unsupported network calibration
  fetch: >-
    model features data runtime padding normalizer output.dir output.csv precision device batch_size
    threads warmup repeats profile resume timeout_s
  doctor: >-
    format

# The keys that all of a group's options take, and then each option's own.
groups:
  model:
    all: >-
      path
    custom: >-
      network vocabulary blank layout subsampling weights_key weights_prefix allow_pickle
      implementation
    function: _target_
    hf: revision trust_remote_code implementation target_lang language prompt adapter
    nemo: revision allow_pickle trust_remote_code implementation head
    onnx: >-
      default_runtime revision vocabulary blank layout output subsampling durations max_symbols
      language task
    parakeet_tdt: revision trust_remote_code implementation
    parakeet: revision trust_remote_code if_refused implementation
    wav2vec2: revision trust_remote_code implementation
    whisper: revision language task implementation decoder adapter
  features:
    all: >-
      kind sample_rate scale preemphasis n_fft win_length hop_length window framing edges frames
      power n_mels f_min f_max mel_scale mel_norm log log_guard normalize stack
    auto: ''
    jasper: ''
    kaldi: ''
    nemo: ''
    nemo_legacy: ''
    w2v_bert: ''
    waveform: ''
    whisper: ''
  data:
    all: >-
      limit on_error allow_commands sample_size seed test_set language track channel group_by
      order_by group_text group_refs
    commonvoice: path split
    files: path
    hf: >-
      path split subset revision columns.id columns.audio columns.text columns.offset
      columns.duration columns.end columns.channel columns.speaker columns.track
    kaldi: path
    lhotse: path split
    librispeech: path split url
    manifest: >-
      path columns.id columns.audio columns.text columns.offset columns.duration columns.end
      columns.channel columns.speaker columns.track
    sample: ''
    stm: path
  runtime:
    all: >-
      compile provider provider_options inter_threads spinning execution optimization arena
      memory_pattern shrink_arena library engine workspace_mb cuda_graph float_precision
    auto: ''
    onnx: ''
    openvino: ''
    torch: ''
    trt: ''
  padding:
    all: >-
      seconds buckets max_seconds overflow chunk_seconds overlap_seconds batch_seconds round_lengths
    bucket: ''
    fixed: ''
    longest: ''
  normalizer:
    all: >-
      replacements function language merge_compounds
    basic: ''
    none: ''
    whisper: ''
    whisper_multilingual: ''

experiments: batching runtimes trt_vs_torch

results.csv: >-
  schema_version run_id started_at status error model model_path features decoder data data_split
  runtime runtime_version provider device device_name precision quantization batch_size threads
  padding padding_seconds normalizer overrides model_hash data_hash utterances skipped chunked cut
  audio_s padding_share padding_safe wer wer_low wer_high cer ref_words substitutions deletions
  insertions rtf rtfx infer_rtf rtf_spread drift wall_s setup_s first_batch_ms peak_rss_mb
  peak_gpu_mb load_s load_mean_ms load_p50_ms load_p90_ms load_p95_ms load_p99_ms load_max_ms
  features_s features_mean_ms features_p50_ms features_p90_ms features_p95_ms features_p99_ms
  features_max_ms pad_s pad_mean_ms pad_p50_ms pad_p90_ms pad_p95_ms pad_p99_ms pad_max_ms
  to_device_s to_device_mean_ms to_device_p50_ms to_device_p90_ms to_device_p95_ms to_device_p99_ms
  to_device_max_ms infer_s infer_mean_ms infer_p50_ms infer_p90_ms infer_p95_ms infer_p99_ms
  infer_max_ms to_host_s to_host_mean_ms to_host_p50_ms to_host_p90_ms to_host_p95_ms to_host_p99_ms
  to_host_max_ms decode_s decode_mean_ms decode_p50_ms decode_p90_ms decode_p95_ms decode_p99_ms
  decode_max_ms label test_set data_path data_limit data_sample_size data_seed padding_rounded
  overlap shards resumed wall_rtfx contention implementation unlabelled metric cer_low cer_high mer
  mer_low mer_high mixed_down language cased_wer punctuation_error_rate with_notation networks
  float_precision calibration_hash calibration_overlap timed_apart length_limited looped
  text_on_silence fault_errors ran_elsewhere data_group_by overflow segment_s dropped_pause_s
  missed_speech_s number_error_share decoding scenario

bench.csv: >-
  schema_version bench_id started_at status error model model_path runtime runtime_version provider
  device device_name precision quantization threads inter_threads spinning execution optimization
  arena memory_pattern shrink_arena provider_options batch_size shapes inputs overrides model_hash
  load_s first_ms warmup iterations mean_ms std_ms min_ms p50_ms p90_ms p95_ms p99_ms max_ms
  to_device_ms to_host_ms throughput_per_s rows_per_s audio_s rtf rtfx base_rss_mb peak_rss_mb
  peak_gpu_mb drift drift_verdict stalls memory_verdict memory_growth_mb gpu_memory_verdict
  gpu_memory_growth_mb against paired_p50_ms against_p50_ms speedup max_abs_diff max_rel_diff
  tolerance within_tolerance contention implementation network float_precision calibration_hash
  speedup_low speedup_high speedup_contended

compare: >-
  baseline candidate verdict margin baseline_wer candidate_wer wer_diff wer_diff_low wer_diff_high
  p_value drawn_by speedup speedup_low speedup_high speedup_over same_machine utterances changed
  changes trace passed failed_gates better words_needed metric baseline_error candidate_error
  error_diff error_diff_low error_diff_high error_p_value disagreement disagreement_low
  disagreement_high speedup_reliable contended unlabelled changed_normalized by timing
  baseline_ran_elsewhere candidate_ran_elsewhere
