"""Record stored-model fixtures: model files, their inputs and their expected results.

Run `python tests/record_fixtures.py tests/store/fixtures/format-N [CASE ...]` when format N is
released. An existing fixture is never overwritten. Only the public API is used, so any release
can record the same cases.

A codec model loads only with an encoder that gives the same lengths. To cover another encoder
release, record its case again in an empty directory and add the files with a version suffix.
"""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import samples

from oddbits import Detector, load

WEIGHTS_DIRECTORY = Path(__file__).parent / "store" / "fixtures" / "weights"
RESULT_COLUMNS = ("score", "p_value", "flagged", "model_bits", "reference_bits")


def generate_images(count, seed, is_outlier=False, channel_count=1):
    """8×8 textures with a vertical gradient. Outliers are flipped, inverted, noisy or constant."""
    texture = samples.generate_images(count, seed, 8, channel_count)
    gradient = np.linspace(0, 90, 8)[:, None, None] * np.linspace(1, 0.4, channel_count)
    images = (0.6 * texture + gradient).astype(np.uint8)
    if is_outlier:
        images[0::4] = images[0::4, ::-1]
        images[1::4] = 255 - images[1::4]
        images[2::4] = np.random.default_rng(seed).integers(256, size=images[2::4].shape)
        images[3] = 128
    return images


def generate_mixed_table(count, seed, is_outlier=False):
    """A table with every column type, missing values, units and a high-cardinality category."""
    rng = np.random.default_rng(seed)
    table = samples.generate_table(count, seed).astype({"height": object})

    def generate_timestamps(hours):
        days = 7 * rng.integers(50, size=count) + rng.integers(5, size=count)
        seconds = 86_400 * days + 3_600 * rng.choice(hours, count) + rng.integers(3_600, size=count)
        return pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")

    table["order_id"] = [f"ORD-{value:09x}" for value in rng.integers(16**9, size=count)]
    table["row_number"] = 10_000 * seed + np.arange(count)
    table["created"] = generate_timestamps(range(8, 17)).strftime("%Y-%m-%d %H:%M:%S")
    offsets = rng.choice(["+02:00", "-05:00", "+05:30"], count)
    table["shipped"] = generate_timestamps(range(9, 13)).strftime("%Y-%m-%dT%H:%M:%S") + offsets
    table["due"] = generate_timestamps([0]).strftime("%d/%m/%Y")
    table["mass"] = [f"{value:.2f} kg" for value in rng.lognormal(1, 0.5, count)]
    table["discount"] = [f"{value}%" for value in rng.integers(30, size=count)]
    table["price"] = [f"${value:,.2f}" for value in rng.lognormal(7, 0.6, count)]
    table["age"] = np.where(rng.random(count) < 0.08, "unknown", rng.integers(18, 80, count))
    table["plan"] = rng.choice(["Basic", "Pro", "Legacy", None], count, p=[0.6, 0.3, 0.01, 0.09])
    table["store"] = [f"store {index}" for index in rng.integers(300, size=count)]
    table["active"] = rng.choice(["yes", "no"], count, p=[0.8, 0.2])
    table.loc[rng.random(count) < 0.06, "height"] = None
    if is_outlier:
        anomalies = [
            ("created", "2024-03-10 03:15:00"),
            ("created", "1970-01-01 00:00:00"),
            ("shipped", "2024-03-08T22:30:00-05:00"),
            ("due", "09/03/2024"),
            ("mass", "3.10 lb"),
            ("discount", "95%"),
            ("age", "refused"),
            ("plan", "Legacy"),
            ("plan", "PRO"),
            ("store", "store 999"),
            ("country", None),
            ("active", "true"),
        ]
        for index, (column, value) in enumerate(anomalies[:count]):
            table.loc[index, column] = value
        table.loc[len(anomalies) :, "weight"] += 70
    return table


def generate_related_table(count, seed, is_outlier=False):
    """A lookup, a sum, a curve, two ordered dates and a long-tailed category."""
    rng = np.random.default_rng(seed)
    routes, fares, tips = rng.integers([0, 10, 0], [20, 200, 40], (count, 3)).T
    starts = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=count), "s")
    table = pd.DataFrame({"route": [f"R{route}" for route in routes], "distance": 70 * routes + 90})
    table = table.assign(fare=fares, tip=tips, total=fares + tips, tide=np.sin(fares / 30).round(3))
    table["start"] = starts.strftime("%Y-%m-%d %H:%M:%S")
    ends = starts + pd.to_timedelta(rng.integers(60, 7_200, count), "s")
    table["end"] = ends.strftime("%Y-%m-%d %H:%M:%S")
    table["zone"] = [f"zone-{index}" for index in rng.zipf(1.6, count)]
    if is_outlier:
        for index, column in enumerate(["distance", "total", "tide", "end"]):
            table.loc[index::5, column] = np.roll(table[column], 1)[index::5]
        table.loc[4::5, "zone"] = "???"
    return table


def generate_small_table(count, seed, is_outlier=False):
    table = (
        samples.generate_outliers("table", count, seed)
        if is_outlier
        else samples.generate_table(count, seed)
    )
    return table.assign(height=table.height.astype(object).where(table.index % 11 != 5, None))


def generate_array(count, seed, is_outlier=False):
    """Five correlated columns, of which one is skewed. Outliers have a larger residual."""
    rng = np.random.default_rng(seed)
    array = rng.normal(size=(count, 2)) @ np.random.default_rng(0).normal(size=(2, 5))
    array += rng.normal(0, 1.5 if is_outlier else 0.2, array.shape)
    array[:, 4] = np.exp(array[:, 4])
    return array.round(4)


def generate_text(count, seed, is_outlier=False):
    """One to six sentences per sample, so that the calibration has several length strata."""
    rng = np.random.default_rng(seed)
    endings = [".", "!", "?", ", Zoë.", " (ASAP)!", " at 10:30, OK?"]
    sentences = [
        line.capitalize() + rng.choice(endings) for line in samples.generate_text(200, seed)
    ]
    lines = [" ".join(rng.choice(sentences, size)) for size in rng.choice([1, 1, 2, 6], count)]
    if is_outlier:
        lines[0::4] = [line.upper() for line in lines[0::4]]
        lines[1::4] = [" ".join(rng.permutation(line.split())) for line in lines[1::4]]
        lines[2::4] = samples.generate_outliers("text", len(lines[2::4]), seed)
        lines[3::4] = [f"{line} Große Rabatte: 90%!" for line in lines[3::4]]
    return lines


def generate_text_table(count, seed, is_outlier=False):
    authors = [f"author number {index}" for index in range(count)]
    return pd.DataFrame({"author": authors, "message": generate_text(count, seed, is_outlier)})


def generate_log(count, seed, is_outlier=False):
    rng = np.random.default_rng(seed)
    lines = [
        f"{line} 10.0.{rng.integers(4)}.{rng.integers(256)} in {rng.lognormal(3):.1f} ms"
        + rng.choice(["", f" request=0x{rng.integers(2**32):08x} status=200 query={query!r}"])
        for line, query in zip(
            samples.generate_log(count, seed), samples.generate_text(count, seed), strict=True
        )
    ]
    if is_outlier:
        lines[0::3] = [line.replace("INFO", "ERROR") for line in lines[0::3]]
        lines[1::3] = [line.replace(" ms", "99999 ms") for line in lines[1::3]]
        lines[2::3] = [f"{line[:19]} kernel: Out of memory (-12)" for line in lines[2::3]]
    return lines


def generate_session_log(count, seed, is_outlier=False):
    """`count` sessions in JSON Lines. Outliers are truncated, extended or reversed."""
    rng, lines = np.random.default_rng(seed), []
    for index in range(count):
        events = ["open", *["read", "ack"] * rng.integers(1, 4), "commit", "close"]
        if is_outlier:
            events = [events[:-2], [*events, "retry"], events[::-1]][index % 3]
        for offset, event in enumerate(events):
            time = 1_700_000_000 + 10_000 * seed + 10 * index + offset
            lines.append(json.dumps({"ts": time, "trace": f"{seed}-{index}", "msg": event}))
    return lines


def generate_dna(count, seed, is_outlier=False):
    """Reads of three lengths from a codon distribution, which differs for outliers."""
    rng = np.random.default_rng(seed)
    codons = [first + second + third for first in "ACGT" for second in "ACGT" for third in "ACGT"]
    frequencies = np.random.default_rng(int(is_outlier)).dirichlet(np.ones(64))
    reads = [
        "".join(rng.choice(codons, codon_count, p=frequencies))[rng.integers(3) :]
        for codon_count in rng.choice([20, 45, 100], count)
    ]
    reads[1::5] = [read[::-1].translate(str.maketrans("ACGT", "TGCA")) for read in reads[1::5]]
    reads[2::9] = [f"{read[:30]}NN{read[32:]}" for read in reads[2::9]]
    return reads


def generate_daily_table(count, seed, is_outlier=False):
    """24 rows a day, with a duration, a time of day, a censored value and a sentinel."""
    rng, table = np.random.default_rng(seed), generate_small_table(count, seed, is_outlier)
    days = pd.to_timedelta(np.arange(count) // 24 + (19 + seed) * (seed > 0), "D")
    table["day"] = (pd.Timestamp("2024-01-01") + days).strftime("%Y-%m-%d")
    table["wait"] = [f"{value}m {value * 7 % 60}s" for value in rng.integers(1, 50, count)]
    table["opened"] = [
        f"{8 + value // 60:02}:{value % 60:02}" for value in rng.integers(300, size=count)
    ]
    table["level"] = np.where(rng.random(count) < 0.1, "<0.5", rng.uniform(0.5, 9, count).round(2))
    table["depth"] = np.where(rng.random(count) < 0.1, -9999, rng.normal(50, 5, count).round(1))
    return table


def generate_series(count, seed, is_outlier=False):
    """Two hourly channels. The outliers have a spike, and then a constant channel."""
    values = samples.generate_series(count, seed)
    if is_outlier:
        values[3, 0], values[8:, 1] = 9, 0.5
    hours = pd.to_timedelta(np.arange(count) + (576 + 24 * seed) * (seed > 0), "h")
    times = (pd.Timestamp("2024-01-01") + hours).strftime("%Y-%m-%d %H:%M")
    return pd.DataFrame({"time": times, "load": values[:, 0], "heat": values[:, 1]})


def generate_daily_series(count, seed, is_outlier=False):
    """The same with a daily season in one channel."""
    frame = generate_series(count, seed, is_outlier)
    return frame.assign(load=frame["load"] + np.arange(count) % 24 // 6)


def generate_fleet(count, seed, is_outlier=False):
    """Two such series at different scales, in long format."""
    frame = generate_series(count, seed, is_outlier)[: count // 2]
    scaled = frame.assign(host="b", load=100 * frame["heat"], heat=frame["load"])
    return pd.concat([frame.assign(host="a"), scaled], ignore_index=True)


def generate_vectors(count, seed, is_outlier=False):
    return samples.generate_vectors(count, seed, center_seed=int(is_outlier), width=12).round(3)


def generate_photos(count, seed, is_outlier=False):
    """24×24 views of one pattern, which a mask makes photos. Outliers have a small defect."""
    noise = np.random.default_rng(seed).normal(0, 3, (count, 24, 24, 1))
    photos = (samples.generate_images(1, 0, 24) + noise).clip(0, 255).astype(np.uint8)
    if is_outlier:
        photos[:, 5:7, 15:17] = 0
    return photos


generate_colour_images = partial(generate_images, channel_count=3)

# Name: (generator, training sample count, Detector arguments). These also record `drift`.
DEFAULT_CASES = {
    "image-grey": (generate_images, 700, {"kind": "image", "steps": 120}),
    "image-colour": (generate_colour_images, 500, {"kind": "image", "steps": 120}),
    "table-mixed": (generate_mixed_table, 1_500, {"kind": "table", "id": "order_id"}),
    "table-relationships": (generate_related_table, 500, {"kind": "table"}),
    "table-segments": (generate_small_table, 600, {"kind": "table", "segment": "country"}),
    "table-feedback": (generate_small_table, 300, {"kind": "table"}),
    "table-array": (generate_array, 600, {"kind": "table"}),
    "table-daily": (generate_daily_table, 480, {"kind": "table"}),
    "series": (generate_series, 600, {"kind": "series", "time": "time"}),
    "series-daily": (generate_daily_series, 600, {"kind": "series", "time": "time"}),
    "series-fleet": (generate_fleet, 600, {"kind": "series", "time": "time", "segment": "host"}),
    "embedding": (generate_vectors, 300, {"kind": "embedding"}),
    "text-lengths": (generate_text, 2_500, {"kind": "text"}),
    "text-column": (generate_text_table, 300, {"kind": "text", "column": "message"}),
    "log-numbers": (generate_log, 2_500, {"kind": "log"}),
    "log-sessions": (generate_session_log, 300, {"kind": "log", "session": "trace"}),
    "dna-lengths": (generate_dna, 2_500, {"kind": "dna", "options": {"order": 3}}),
}
GENERATORS = {
    "image": generate_images,
    "colour": generate_colour_images,
    "photo": generate_photos,
    "table": generate_small_table,
    "text": generate_text,
    "log": generate_log,
    "dna": generate_dna,
}
# Name: (kind, model, method, options).
METHOD_CASES = {
    "image-flow-last-scale": ("image", "flow", "last-scale", {}),
    "image-vae-regret": ("image", "vae", "regret", {"latents": 4, "regret_steps": 3}),
    "colour-vae-regret": ("colour", "vae", "regret", {"latents": 4, "regret_steps": 3}),
    "image-pixelcnn-gram": ("image", "pixelcnn", "gram", {}),
    "image-ebm-dose": ("image", "ebm", "dose", {"langevin_steps": 2}),
    "image-injective-flow": ("image", "injective-flow", "likelihood", {"latents": 2}),
    "image-local-ratio": ("image", "local", "local-ratio", {"width": 8}),
    "image-kde": ("image", "kde", "auto", {}),
    "image-local-webp": ("image", "local", "complexity", {"codec": "webp", "width": 8}),
    "image-mixture-jpeg-xl": ("image", "mixture", "complexity", {"codec": "jpeg-xl"}),
    "image-pretrained": ("image", "pretrained", "auto", {"encoder": "tiny-vit", "side": 32}),
    "photo-default": ("photo", "auto", "auto", {}),
    "photo-pretrained": ("photo", "pretrained", "auto", {"encoder": "tiny-vit"}),
    "table-flow-lid": ("table", "flow", "lid", {}),
    "table-vae-dose-svm": ("table", "vae", "dose", {"variant": "svm", "latents": 2}),
    "table-ebm-typicality": ("table", "ebm", "typicality", {"langevin_steps": 2}),
    "table-injective-flow": ("table", "injective-flow", "reconstruction", {}),
    "table-kde-waic": ("table", "kde", "waic", {"members": 2}),
    "table-general-ratio": ("table", "mixture", "general-ratio", {}),
    "text-pretrained": ("text", "pretrained", "auto", {"encoder": "tiny-bert"}),
    "text-language": (
        "text",
        "context",
        "general-ratio",
        {"order": 3, "reference": "language", "language.weights": "tiny-gpt2"},
    ),
    "log-local-ratio": ("log", "context", "local-ratio", {"order": 4}),
    "dna-background-ratio": ("dna", "context", "background-ratio", {"order": 4}),
}


def create_networks(output_directory):
    """Save randomly initialised networks that stand in for pretrained ones."""
    import torch
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers

    alphabet = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<s>"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")
    gpt = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    gpt["initializer_range"] = 0.2
    encoder = gpt | {"intermediate_size": 16}
    torch.manual_seed(0)
    networks = {
        "tiny-vit": hf.ViTModel(hf.ViTConfig(**encoder, image_size=32, patch_size=8)),
        "tiny-bert": hf.BertForMaskedLM(hf.BertConfig(**encoder, vocab_size=257)),
        "tiny-gpt2": hf.GPT2LMHeadModel(hf.GPT2Config(**gpt, vocab_size=257, n_positions=128)),
    }
    for name, network in networks.items():
        network.save_pretrained(output_directory / name)
        if name != "tiny-vit":
            tokenizer.save_pretrained(output_directory / name)


def fit_case(name, weights_directory):
    """Return the fitted detector of the case `name`, and its data generator."""
    if name in DEFAULT_CASES:
        generate, count, arguments = DEFAULT_CASES[name]
        labeled = {}
        if name == "table-feedback":
            labeled["outliers"] = generate(6, 4, is_outlier=True)
            labeled["inliers"] = generate(3, 5, is_outlier=True)
        return Detector(alpha=0.05, **arguments).fit(generate(count, 0), **labeled), generate
    kind, model, method, options = METHOD_CASES[name]
    generate = GENERATORS[kind]
    for option in options.keys() & {"encoder", "language.weights"}:
        network_directory = weights_directory / options[option]
        shutil.copytree(WEIGHTS_DIRECTORY / options[option], network_directory, dirs_exist_ok=True)
        options = options | {option: str(network_directory)}
    general = generate(200, 3, is_outlier=True) if name == "table-general-ratio" else None
    detector = Detector(kind, model, method, 0.05, options=options, general=general, steps=40)
    if kind in ("photo", "colour"):
        detector.set_params(kind="image")
    if kind == "photo":
        return detector.set_params(mask=np.ones((24, 24), bool)).fit(generate(20, 0)), generate
    return detector.fit(generate(200, 0)), generate


def serialize_samples(data):
    if isinstance(data, pd.DataFrame):
        return json.loads(data.to_json(orient="records"))
    return np.asarray(data).tolist()


def deserialize_samples(records, kind):
    if kind == "image":
        return np.array(records, np.uint8)
    if isinstance(records[0], list):
        return np.array(records)
    return pd.DataFrame(records) if kind == "text" and isinstance(records[0], dict) else records


def summarize_drift(drift):
    columns = sorted(finding.name for finding in drift.columns)
    return {"p_value": drift.p_value, "size": drift.size, "columns": columns}


def record_case(name, output_directory, weights_directory):
    """Write `name`.oddbits, and `name`.json with the inputs and the loaded model's results."""
    model_path = output_directory / f"{name}.oddbits"
    detector, generate = fit_case(name, weights_directory)
    detector.save(model_path)
    detector = load(model_path)
    count = 24 if name in DEFAULT_CASES else 8
    records = serialize_samples(generate(count, 1))
    records += serialize_samples(generate(count, 2, is_outlier=True))
    data = deserialize_samples(records, detector.kind)
    result = detector.assess(data)
    expected = {column: getattr(result, column).tolist() for column in RESULT_COLUMNS}
    if name in DEFAULT_CASES:
        expected["drift"] = summarize_drift(detector.drift(data))
    model_path.with_suffix(".json").write_text(json.dumps({"items": records} | expected) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("cases", nargs="*", help="the cases to record; all by default")
    parser.add_argument(
        "--weights-directory",
        type=Path,
        default=Path("/opt/weights"),
        help="where the networks are copied before fitting; model files store this path",
    )
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(exist_ok=True)
    if not WEIGHTS_DIRECTORY.exists():
        create_networks(WEIGHTS_DIRECTORY)
    for name in arguments.cases or DEFAULT_CASES | METHOD_CASES:
        if not (arguments.output_directory / f"{name}.json").exists():
            record_case(name, arguments.output_directory, arguments.weights_directory)


if __name__ == "__main__":
    main()
