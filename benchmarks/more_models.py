"""Makes pretrained models of other kinds than the reference ones, compiles each for sm8650 and prints how far the
simulator's outputs agree with onnxruntime's.

    uv run --group torch python benchmarks/more_models.py [NAME ...]

They are kept beside the models of `models.py`. Only minilm-* can be made without the `torch` dependency group.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from agreement import worst_db
from models import MODELS, build, default_folder, picture, tokens, trace

from npu.compiler import compile

SAMPLE_RATE = 16000


def voice(seconds: float) -> np.ndarray:
    """A buzz whose pitch and loudness wander as a voice's do, over a little noise."""
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(2 * np.pi * 1.3 * time)) / SAMPLE_RATE
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 24)) * np.sin(2 * np.pi * 2 * time) ** 2
    sound = buzz + np.random.default_rng(0).normal(0, 0.02, time.size)
    return (sound / sound.std()).astype(np.float32)[None]


def wav2vec2(path: Path) -> dict:
    """Speech to letters, from two seconds of samples: long 1-D convolutions, then a transformer."""
    from transformers import AutoModelForCTC

    model = AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return trace(model, lambda m, x: m(x).logits, {"input_values": voice(2)}, ["logits"], path, dynamo=False)


def whisper(path: Path) -> dict:
    """Speech to text: the encoder on its 30 seconds, and the decoder on a prompt."""
    from transformers import AutoFeatureExtractor, AutoModelForSpeechSeq2Seq

    repo, prompt = "openai/whisper-tiny", [50258, 50259, 50359, 50363]
    features = AutoFeatureExtractor.from_pretrained(repo)(voice(8)[0] / 10, sampling_rate=SAMPLE_RATE)
    inputs = {"input_features": np.asarray(features["input_features"]), "decoder_input_ids": np.array([prompt])}

    def forward(m, features, ids):
        return m(features, decoder_input_ids=ids, use_cache=False).logits

    return trace(AutoModelForSpeechSeq2Seq.from_pretrained(repo), forward, inputs, ["logits"], path)


def detr(path: Path) -> dict:
    """Object detection, with the mask of real pixels as an input."""
    from transformers import AutoModelForObjectDetection

    def forward(m, pixels, mask):
        found = m(pixels, mask)
        return found.logits, found.pred_boxes

    mask = np.ones((1, 448, 448), np.int64)
    mask[:, 400:] = 0
    inputs = {"pixel_values": picture(0, 448), "pixel_mask": mask}
    model = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return trace(model, forward, inputs, ["logits", "pred_boxes"], path)


def t5(path: Path) -> dict:
    """An encoder-decoder on text, whose activations are known to outgrow fp16."""
    from transformers import AutoModelForSeq2SeqLM

    def forward(m, ids, mask, decoder_ids):
        return m(ids, attention_mask=mask, decoder_input_ids=decoder_ids, use_cache=False).logits

    mask = (np.arange(64)[None] < 56).astype(np.int64)
    inputs = {"input_ids": tokens(64), "attention_mask": mask, "decoder_input_ids": tokens(16)}
    return trace(AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small"), forward, inputs, ["logits"], path)


def gpt2(path: Path) -> dict:
    """A decoder whose attention is written out in pieces, on a prompt that is padded on the right."""
    from transformers import AutoModelForCausalLM

    def forward(m, ids, mask):
        return m(ids, attention_mask=mask, use_cache=False).logits

    inputs = {"input_ids": tokens(16), "attention_mask": (np.arange(16)[None] < 13).astype(np.int64)}
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    return trace(model, forward, inputs, ["logits"], path)


def dinov2(path: Path) -> dict:
    """Image features, at a size for which the model resizes its position embeddings bicubically."""
    from transformers import AutoModel

    model, inputs = AutoModel.from_pretrained("facebook/dinov2-small"), {"pixel_values": picture(0, 112)}
    return trace(model, lambda m, x: m(x).last_hidden_state, inputs, ["features"], path, dynamo=False)


def sam(path: Path) -> dict:
    """Segmentation from one point. The position embedding is cropped to a picture of 224 pixels a side."""
    import torch
    from transformers import SamModel

    model, size = SamModel.from_pretrained("facebook/sam-vit-base", attn_implementation="eager"), 224
    encoder, prompts, patches = model.vision_encoder, model.prompt_encoder, size // 16
    encoder.pos_embed = torch.nn.Parameter(encoder.pos_embed[:, :patches, :patches].contiguous())
    encoder.patch_embed.image_size, prompts.input_image_size = (size, size), size
    prompts.image_embedding_size, model.config.prompt_encoder_config.image_embedding_size = (patches,) * 2, patches

    def forward(m, pixels, points):
        return m(pixels, input_points=points).pred_masks

    inputs = {"pixel_values": picture(0, size), "input_points": np.array([[[[100, 120]]]], np.float32)}
    return trace(model, forward, inputs, ["masks"], path)


def minilm_dynamic(path: Path) -> dict:
    """int8 weights, with each activation quantized by the range that it has at run time."""
    from onnxruntime.quantization import quantize_dynamic

    source = build(path.parent, "minilm")
    quantize_dynamic(source, path)
    return dict(np.load(source.with_suffix(".inputs.npz")))


def minilm_fused(path: Path) -> dict:
    """After onnxruntime's transformer optimizer, which leaves little but its own fused operators."""
    from onnxruntime.transformers.optimizer import optimize_model

    source = build(path.parent, "minilm")
    optimize_model(str(source), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))
    return dict(np.load(source.with_suffix(".inputs.npz")))


MAKERS = wav2vec2, whisper, detr, t5, gpt2, dinov2, sam, minilm_dynamic, minilm_fused
MORE_MODELS = {make.__name__.replace("_", "-"): make for make in MAKERS}
MODELS.update(MORE_MODELS)


def row(name: str) -> str:
    """The compiler is given the sample's shapes, but not its values. Time and spills are those of `native`."""
    path = build(default_folder(), name)
    inputs, expected = (dict(np.load(path.with_suffix(f".{part}.npz"))) for part in ("inputs", "expected"))
    cells = [f"`{name}`"]
    for precision in ("keep", "native"):
        start = time.process_time()
        program = compile(path, "sm8650", precision=precision, shapes={key: x.shape for key, x in inputs.items()})
        seconds, outputs = time.process_time() - start, program.run(inputs)
        cells.append(f"{worst_db(outputs, expected):.0f} dB")
    return f"| {' | '.join(cells)} | {seconds:.1f} s | {program.report['spill_bytes'] / (1 << 20):.1f} MiB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MORE_MODELS)}; all by default")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in MORE_MODELS]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(MORE_MODELS)}")
    print("| Model | `keep` | `native` | Compile time | Spilled |\n|---|---|---|---|---|")
    for name in names or MORE_MODELS:
        print(row(name), flush=True)


if __name__ == "__main__":
    main()
