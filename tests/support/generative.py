"""Small seeded generative models of transformers, each with its model card's way to call it."""

import string

import tokenizers
import transformers as tf

from tests.support.data import RATE
from tests.support.models import enliven

SPECIAL = ["<pad>", "<s>", "</s>", "<unk>", "<|audio|>", "<|begin|>", "<|end|>", "<|en|>", "<|de|>"]
TOKENS = [*SPECIAL, "\u2581", *string.ascii_letters]
IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = {
    "vocab_size": len(TOKENS),
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    **IDS,
}


def tokenizer(**options):
    ids = {token: index for index, token in enumerate(TOKENS)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens(SPECIAL)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        eos_token="</s>",
        unk_token="<unk>",
        model_input_names=["input_ids", "attention_mask"],
        **options,
    )


def moonshine():
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = tf.MoonshineConfig(
        vocab_size=len(TOKENS),
        hidden_size=32,
        intermediate_size=64,
        **IDS,
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
    )
    processor = tf.Wav2Vec2Processor(tf.Wav2Vec2FeatureExtractor(do_normalize=False), tokenizer())
    return (
        config,
        processor,
        lambda audio: processor(audio, sampling_rate=RATE, return_tensors="pt"),
    )


def canary():
    encoder = {
        "model_type": "parakeet_encoder",
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "subsampling_conv_channels": 8,
    }
    config = tf.CanaryConfig(
        encoder_config=encoder,
        decoder_config=TEXT | {"head_dim": 16},
        vocab_size=len(TOKENS),
        decoder_start_token_id=1,
        **IDS,
    )
    template = "<s><|{{ messages[0].content[1].source_language }}|>"
    processor = tf.CanaryProcessor(tf.ParakeetFeatureExtractor(), tokenizer(), template)
    return config, processor, lambda audio: processor.apply_transcription_request(audio, "de")


def granite_speech():
    config = tf.GraniteSpeechConfig(
        text_config=TEXT | {"model_type": "granite"},
        encoder_config={"num_layers": 1, "hidden_dim": 32, "num_heads": 2, "context_size": 20},
        projector_config={
            "model_type": "blip_2_qformer",
            "hidden_size": 32,
            "encoder_hidden_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "intermediate_size": 64,
            "use_qformer_text_input": False,
        },
        audio_token_index=TOKENS.index("<|audio|>"),
        has_lora_adapter=False,
    )
    own = tokenizer(chat_template="<s>{{ messages[0].content }}<|end|>")
    processor = tf.GraniteSpeechProcessor(tf.GraniteSpeechFeatureExtractor(), own)
    text = "<s><|audio|>Write it<|end|>"
    return config, processor, lambda audio: processor(text, audio, return_tensors="pt")


def qwen3_asr():
    encoder = {
        "model_type": "qwen3_asr_encoder",
        "encoder_layers": 1,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 64,
        "d_model": 32,
        "output_dim": 32,
        "downsample_hidden_size": 8,
    }
    config = tf.Qwen3ASRConfig(
        audio_config=encoder,
        text_config=TEXT | {"model_type": "qwen3", "head_dim": 16},
        audio_token_id=TOKENS.index("<|audio|>"),
        pad_token_id=0,
        eos_token_id=2,
    )
    names = {
        "audio_token": "<|audio|>",
        "audio_bos_token": "<|begin|>",
        "audio_eos_token": "<|end|>",
    }
    template = (
        "{% for m in messages %}<s>{% for p in m.content %}"
        "{{ p.text if p.type == 'text' else '<|begin|><|audio|><|end|>' }}{% endfor %}{% endfor %}"
    )
    processor = tf.Qwen3ASRProcessor(tf.Qwen3ASRFeatureExtractor(), tokenizer(**names), template)
    return (
        config,
        processor,
        lambda audio: processor.apply_transcription_request(audio, "de", "Names"),
    )


def save_generative(build, folder):
    """Return a function from a waveform to transformers' own text."""
    config, processor, prepare = build()
    config.tie_word_embeddings = False
    model = enliven(tf.AutoModelForSpeechSeq2Seq.from_config(config))
    model.generation_config.update(**IDS)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)

    def transcribe(audio):
        inputs = prepare(audio)
        tokens = model.generate(**inputs, max_new_tokens=32 + 30 * len(audio) // RATE)[0]
        prompt = inputs.get("input_ids", inputs.get("decoder_input_ids", [[]]))[0]
        options = {"return_format": "transcription_only"} if build is qwen3_asr else {}
        text = processor.decode(tokens[len(prompt) :], skip_special_tokens=True, **options)
        return " ".join(text.split())

    return transcribe
