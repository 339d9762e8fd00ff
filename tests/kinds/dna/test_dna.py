import gzip
import re

import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st

from oddbits import Detector
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.sequences import partition as partitioning
from oddbits.io.sequences import streams
from oddbits.io.sequences.fastq_scan import extract_names
from oddbits.kinds import detect_kind
from oddbits.kinds.dna import Dna
from oddbits.kinds.dna import kind as dna
from oddbits.numerics.ragged import pack, unpack
from oddbits.numerics.ranking import auroc

READS = samples.generate_dna(12, seed=1)


def reverse_complement(read):
    return read[::-1].translate(str.maketrans("ACGT", "TGCA"))


def format_fastq(reads, id_suffix=""):
    # Qualities that start with @ look like a header.
    return "".join(
        f"@r{index}{id_suffix} x\n{read}\n+\n{'@' * len(read)}\n"
        for index, read in enumerate(reads)
    )


def format_fasta(reads, width=60):
    wrapped = (
        "\n".join(read[start : start + width] for start in range(0, len(read), width))
        for read in reads
    )
    return "".join(f">r{index} x\n{body}\n" for index, body in enumerate(wrapped))


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_all(data, **options):
    chunks = list(Dna().read(data, ReadOptions(**options)))
    return [id for chunk in chunks for id in chunk.ids], [
        sample for chunk in chunks for sample in chunk.batch
    ]


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(samples.generate_dna(400))


@pytest.mark.parametrize("format_reads", [format_fasta, format_fastq])
@pytest.mark.parametrize(
    "transform",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.replace("T", "u").replace("A", "a").rstrip().encode(),
        lambda text: ("\n" + text.replace("@r", "\n@r").replace(">r", " \n>r") + "\n\n").encode(),
        lambda text: text.replace("\n", " \n").replace(" x", " é").encode("cp1252"),
    ],
)
def test_file_variants_give_the_same_reads(tmp_path, format_reads, transform):
    path = write_file(tmp_path / "reads", transform(format_reads(READS)))
    assert detect_kind(path) is Dna
    assert read_all(path) == ([f"r{index}" for index in range(12)], read_all(READS)[1])


@given(
    reads=st.lists(st.text("ACGTN", max_size=30), min_size=1, max_size=6),
    format_reads=st.sampled_from(
        [format_fasta, format_fastq, lambda reads: format_fasta(reads, 7)]
    ),
    block_size=st.integers(16, 50),
)
def test_reads_do_not_depend_on_block_boundaries(tmp_path_factory, reads, format_reads, block_size):
    path = write_file(tmp_path_factory.getbasetemp() / "blocks", format_reads(reads))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_LENGTH", block_size)
        assert read_all(path) == ([f"r{index}" for index in range(len(reads))], read_all(reads)[1])


@given(st.text("ACGTN", min_size=1, max_size=80))
def test_both_strands_score_alike(detector, read):
    first, second = detector.assess([read, reverse_complement(read).lower()]).score
    assert first == second


@given(st.lists(st.text("ACGTNa &", min_size=1).filter(str.strip), min_size=1))
def test_each_mate_is_encoded_as_the_strand_that_sorts_first(reads):
    def encode_mate(mate):
        strands = mate, reverse_complement(mate)
        return min(bytes(map("ACGTN".index, strand)) for strand in strands)

    (chunk,) = Dna().read(reads, ReadOptions())
    mates = (read.upper().replace(" ", "").split("&") for read in reads)
    expected = [b"\x05".join(sorted(map(encode_mate, pair))) for pair in mates]
    assert chunk.batch.tolist() == expected
    for batch in chunk.batch, chunk.batch[::-1]:
        assert unpack(pack(batch)[0].tobytes(), pack(batch)[1]).tolist() == batch.tolist()


@given(
    headers=st.lists(st.text("r1@+ \t", max_size=4), min_size=1, max_size=3),
    repeats_header=st.booleans(),
    edit=st.tuples(st.integers(0, 40), st.sampled_from(["", "A", "+", "@"])),
)
def test_the_fastq_scan_agrees_with_the_grammar(headers, repeats_header, edit):
    text = "".join(f"@{name}\nACG\n+{name * repeats_header}\n+@I\n" for name in headers)
    if text[edit[0] : edit[0] + 1].strip("\n"):
        text = text[: edit[0]] + edit[1] + text[edit[0] + 1 :]
    record_pattern = re.compile(r"@(.*)\n(.*)\n\+\1?\n(.*)\n")
    expected, offset = "", 0
    while (match := record_pattern.match(text, offset)) and len(match[2]) == len(match[3]):
        expected, offset = expected + re.split("[ \t]", match[1])[0] + "\n", match.end()
    data = np.frombuffer(text.encode(), np.uint8)
    names, fault = extract_names(data, np.flatnonzero(data == ord("\n")))
    assert (names.tobytes().decode(), fault < 0) == (expected, offset == len(text))


def test_a_pair_is_one_sample_in_either_mate_order(detector, tmp_path):
    first_path = write_file(tmp_path / "1.fq", format_fastq(READS, "/1"))
    second_path = write_file(
        tmp_path / "2.fq", format_fastq(samples.generate_dna(12, seed=2), "/2")
    )
    result = detector.assess(first_path, mate=second_path)
    assert len(result) == 12
    np.testing.assert_array_equal(result.score, detector.assess(second_path, mate=first_path).score)
    assert (result.score != detector.assess(first_path).score).all()


@pytest.mark.parametrize(
    ("first", "mate", "cause"),
    [
        (format_fastq(READS), format_fastq(READS[:-1]), "mate file ends before read r11"),
        (format_fastq(READS[:-1]), format_fastq(READS), "more reads"),
        (
            format_fastq(READS),
            format_fastq(READS).replace("@r3", "@q3"),
            "out of step: r3 meets q3",
        ),
        (gzip.compress(format_fastq(READS).encode())[:-30], None, "cut short"),
        (format_fastq(READS)[:-110], None, "cut short in record '@r11 x'"),
        (format_fastq(READS)[:-101], None, "bad FASTQ record '@r11 x'"),
        (format_fastq(READS)[:-10], None, "bad FASTQ record '@r11 x'"),
        ("", None, "no samples"),
    ],
    ids=[
        "short mate",
        "long mate",
        "names",
        "archive",
        "lines",
        "no qualities",
        "qualities",
        "empty",
    ],
)
def test_truncated_input_is_an_error(detector, tmp_path, first, mate, cause):
    path = write_file(tmp_path / "1.fq", first)
    options = {"mate": write_file(tmp_path / "2.fq", mate)} if mate else {}
    with pytest.raises(OddbitsError, match=cause):
        detector.assess(path, **options)
    with pytest.raises(OddbitsError, match=cause):
        Dna.fit(path, ReadOptions(**options))


def test_an_unreadable_read_keeps_its_row(detector):
    result = detector.assess([READS[0], "MEEPQSDPSV", "", None, "AC\0GT", READS[1]])
    assert result.status.tolist() == ["ok", "error", "error", "error", "error", "ok"]
    assert result.reason[1:3].tolist() == ["not DNA: holds 'E'", "an empty read"]
    np.testing.assert_array_equal(result.score[[0, 5]], detector.assess(READS[:2]).score)


def test_repeats_are_simpler_than_usual_even_if_likely(detector):
    result = detector.assess([(unit * 100)[:100] for unit in ("A", "C", "GC", "GGCCGCA", "N")])
    assert all(reason.startswith("simpler than usual") for reason in result.reason)
    assert result.model_bits[2] < detector.assess(READS).model_bits.min()


def test_a_reason_quotes_the_anomalous_span_on_the_input_strand(detector):
    read = READS[0][:60] + "ATTATAATTTAAATATTTATAATATTAAAT" + READS[0][90:]
    for strand in (read, reverse_complement(read)):
        span = detector.assess([strand], alpha=0.05).reason[0].split()[2].rstrip(";")
        assert span in strand
        assert span.count("A") + span.count("T") >= 20


def test_a_preview_maps_bits_to_the_input_strands():
    (chunk,) = Dna().read(["TTTNG&AAC"], ReadOptions())
    terms = [-np.log(2) * np.frombuffer(chunk.batch[0], np.uint8)]
    (preview,) = Dna().build_previews(chunk, np.array([0]), terms)
    assert "".join(preview.parts) == "TTTNG&AAC"
    np.testing.assert_allclose(preview.bits, [0, 0, 0, 4, 1, 0, 0, 0, 1])


def test_a_genome_is_cut_into_fragments_of_many_lengths_around_gaps(tmp_path):
    genome = (
        "".join(samples.generate_dna(300))
        + "N" * 3_000
        + "".join(samples.generate_dna(300, seed=1))
    )
    _, training_set = Dna.fit(
        write_file(tmp_path / "genome.fa", format_fasta([genome])), ReadOptions()
    )
    lengths = np.array([len(read) for read in training_set.batch])
    assert lengths.min() < 60 and lengths.max() > 600 and 56_000 < lengths.sum() <= 60_000
    assert not any(b"\4" in read for read in training_set.batch)
    _, training_set = Dna.fit(
        write_file(tmp_path / "long.fq", format_fastq([genome[:5_000]])), ReadOptions()
    )
    assert [len(read) for read in training_set.batch] == [5_000]


def test_fragments_have_the_id_of_their_record(tmp_path):
    records = ["".join(samples.generate_dna(count, seed=count)) for count in (40, 1, 60)]
    _, training_set = Dna.fit(
        write_file(tmp_path / "contigs.fa", format_fasta(records)), ReadOptions()
    )
    assert set(training_set.ids) == {"r0", "r1", "r2"}
    for record_id, fragment in zip(training_set.ids, Dna().decode(training_set.batch), strict=True):
        record = records[int(record_id[1:])]
        assert fragment in record or reverse_complement(fragment) in record
    assert (
        Dna.fit(write_file(tmp_path / "reads.fa", format_fasta(READS)), ReadOptions())[1].ids
        is None
    )


def test_a_chromosome_is_one_sample_of_evenly_spaced_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(dna, "MAX_SCORED_LENGTH", 80_000)
    monkeypatch.setattr(streams, "BLOCK_LENGTH", 5_000)
    path = write_file(
        tmp_path / "chromosome.fa", format_fasta(["A" * 320_000 + "C" * 320_000], 10**6)
    )
    assert read_all(path) == (["r0"], [b"\0" * 40_000 + b"\1" * 40_000])


def test_a_directory_skips_its_index_files(tmp_path):
    write_file(tmp_path / "a.fa", format_fasta(READS[:2]))
    write_file(tmp_path / "a.fa.fai", "r0\t100\t6\t60\t61\n")
    assert detect_kind(tmp_path) is Dna
    assert read_all(tmp_path)[0] == ["a.fa:r0", "a.fa:r1"]


@pytest.mark.parametrize("format_reads", [format_fasta, format_fastq])
def test_partitions_hold_whole_records(tmp_path, monkeypatch, format_reads):
    monkeypatch.setattr(partitioning, "PARTITION_SIZE", 230)
    path = write_file(tmp_path / "reads", format_reads(READS))
    results = [read_all(partition) for partition in Dna().partition(path, ReadOptions())]
    assert len(results) > 3
    assert tuple(
        [value for values in column for value in values] for column in zip(*results, strict=True)
    ) == read_all(path)
    assert (
        len(Dna().partition(write_file(path, gzip.compress(path.read_bytes(), 0)), ReadOptions()))
        == 1
    )


def test_mutation_substitutes_bases_at_the_requested_rate():
    batch = np.array([b"\0" * 30_000 + b"\4\5"], object)
    (read,) = Dna().mutate(batch, np.random.default_rng(0), 0.3)
    assert read.endswith(b"\4\5")
    fractions = np.bincount(np.frombuffer(read[:-2], np.uint8)) / 30_000
    np.testing.assert_allclose(fractions, [0.7, 0.1, 0.1, 0.1], atol=0.01)


def test_a_relative_with_lower_entropy_is_separated(shared):
    """Raw likelihood prefers this relative's reads in 72% of pairs."""
    names = "mycobacterium_tuberculosis", "mycolicibacterium_vanbaalenii"
    texts = (gzip.decompress((shared / f"dna/{name}.fasta.gz").read_bytes()) for name in names)
    genomes = ("".join(text.decode().splitlines()[1:]) for text in texts)
    inliers, outliers = (
        [genome[start : start + 250] for start in range(0, 10**6, 250)] for genome in genomes
    )
    detector = Detector().fit(inliers[:3_200])
    assert (
        auroc(detector.assess(inliers[3_200:]).score, detector.assess(outliers[3_200:]).score)
        > 0.55
    )
