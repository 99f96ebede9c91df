"""Sentences as numbers: a pretrained encoder's vector for each token. Their mean would lose the order of words."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import platformdirs

from tutelage.core.errors import ContractError, UsageError, needing
from tutelage.util.files import replacing
from tutelage.util.spelling import option

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
NO_ENCODER, TASK_CODE = "none", "code"
TOKENS, WIDTH = 16, 96
UNIT = 32
"""The root mean square of a token's entries, which are stored as bytes."""
MODEL_FILES, TOKENIZER_FILE = ("onnx/model.onnx", "model.onnx"), "tokenizer.json"
REMEMBERED, MOST_PREPARED = 20_000, 10_000
LONGEST_PIECE = 512
"""The tokens that a model is given at once, unless its tokenizer names a limit. Longer text is read in pieces."""


class SentenceEncoder:
    """A pretrained ONNX text encoder, named by its folder or by its Hugging Face repository followed by @REVISION."""

    def __init__(self, name: str, folder: Path) -> None:
        import onnxruntime
        import tokenizers

        self.name = name
        model = next((folder / file for file in MODEL_FILES if (folder / file).is_file()), None)
        if model is None or not (folder / TOKENIZER_FILE).is_file():
            raise UsageError(f"The text encoder {name} needs a {TOKENIZER_FILE} and a {' or '.join(MODEL_FILES)}.")
        self.digest = _digest(model) + _digest(folder / TOKENIZER_FILE)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # so that every process gets the same bits
        try:
            self._session = onnxruntime.InferenceSession(model, options)
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
            self._longest_piece = tokenizer.truncation.max_length if tokenizer.truncation else LONGEST_PIECE
            self._tokenizer = tokenizer.compile()
            self._encode("a trial")
        except Exception as error:
            raise UsageError(f"The text encoder {name} does not work: {error}") from None
        self._known: dict[str, np.ndarray] = {}
        self._recent = functools.lru_cache(REMEMBERED)(self._encode)

    def encode(self, sentence: str) -> np.ndarray:
        return self._known[sentence] if sentence in self._known else self._recent(sentence)

    def prepare(self, sentences: Sequence[str]) -> None:
        """Encodes sentences that will come again and again, or reads them from the cache that processes share."""
        sentences = sentences[:MOST_PREPARED]
        if self._known.keys() >= set(sentences):
            return
        identity = (self.digest, TOKENS, WIDTH, UNIT, LONGEST_PIECE, sentences)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        path = platformdirs.user_cache_path("tutelage") / "sentences" / f"{key}.npy"
        try:
            tokens = np.load(path)
        except (OSError, ValueError, EOFError):
            tokens = np.stack([self._encode(sentence) for sentence in sentences])
            with contextlib.suppress(OSError), replacing(path) as partial, partial.open("wb") as file:
                np.save(file, tokens)
        self._known |= dict(zip(sentences, tokens, strict=True))

    def _encode(self, sentence: str) -> np.ndarray:
        """Returns embeddings shaped (TOKENS, WIDTH), padding a short sentence with zeros and pooling a long one."""
        ids = np.array(self._tokenizer.encode(sentence, padding=None, truncation=None).ids, np.int64)
        pieces = np.array_split(ids, max(math.ceil(len(ids) / self._longest_piece), 1))
        vectors = np.concatenate([self._vectors(piece) for piece in pieces])
        vectors = np.stack([run.mean(0) for run in np.array_split(vectors, min(len(vectors), TOKENS))])
        tokens = np.zeros((TOKENS, WIDTH), np.int8)
        scaled = UNIT * vectors / np.sqrt((vectors**2).mean(1, keepdims=True) + 1e-12)
        tokens[: len(vectors), : vectors.shape[1]] = np.rint(scaled).clip(-127, 127)
        return tokens

    def _vectors(self, ids: np.ndarray) -> np.ndarray:
        ids = ids[None]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        outputs = self._session.run(None, {node.name: inputs[node.name] for node in self._session.get_inputs()})
        return outputs[0][0, :, :WIDTH]


@functools.cache
def sentence_encoder(name: str) -> SentenceEncoder:
    with needing("text", f"Text in an observation ({option('text_encoder', NO_ENCODER)} leaves it out)"):
        lasting, folder = _located(name)
        return SentenceEncoder(name, folder) if lasting == name else sentence_encoder(lasting)


def same_encoder(one_digest: str, other_digest: str) -> bool:
    """Whether two digests are of one encoder. An older policy has only the first part, which is the model's."""
    return one_digest.startswith(other_digest) or other_digest.startswith(one_digest)


def tokens_of(sentence: str, name: str, digest: str) -> np.ndarray:
    encoder = sentence_encoder(name)
    if not same_encoder(encoder.digest, digest):
        raise ContractError(f"the text encoder {name} has changed since it was recorded")
    return encoder.encode(sentence)


def similarity(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns how well neighbouring token pairs match, both ways, after BERTScore (Zhang et al., 2020)."""

    def pairs(tokens: np.ndarray) -> np.ndarray:
        return np.concatenate([tokens[..., :-1, :], tokens[..., 1:, :]], -1, dtype=np.float32)

    products = pairs(others) @ pairs(one).T
    ours, theirs = (tokens[..., :-1, :].any(-1) for tokens in (one, others))
    found = (products.max(1) * ours).sum(-1) / max(ours.sum(), 1)
    return found + (products.max(2) * theirs).sum(-1) / theirs.sum(-1).clip(1)


def require_downloaded(name: str, trusted: bool) -> None:
    """Refuses an encoder that would be downloaded, since a stranger's stored run must not choose what is."""
    repository, _, revision = name.partition("@")
    if trusted or repository in (DEFAULT_ENCODER, NO_ENCODER, TASK_CODE) or name.startswith("/") or Path(name).is_dir():
        return
    with needing("text", "Text in an observation"), contextlib.suppress(ValueError):
        from huggingface_hub import try_to_load_from_cache

        files = (TOKENIZER_FILE, MODEL_FILES[0])
        if all(isinstance(try_to_load_from_cache(repository, file, revision=revision or None), str) for file in files):
            return
    remedy = f"If you trust it, add {option('trust', True)}."
    raise UsageError(f"This run reads text with {name}, which you have not downloaded. {remedy}")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _located(name: str) -> tuple[str, Path]:
    """Returns a name that will always mean this encoder's files, and their folder. It downloads them if need be."""
    if (folder := Path(name).expanduser()).is_dir():
        return str(folder.resolve()), folder
    if folder.is_absolute():
        raise UsageError(f"The text encoder's folder {name} is missing.")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")

    def fetched(file: str) -> Path:
        kept = try_to_load_from_cache(repository, file, revision=revision or None)
        return Path(kept if isinstance(kept, str) else hf_hub_download(repository, file, revision=revision or None))

    try:
        folder = fetched(TOKENIZER_FILE).parent
        revision = folder.name
        fetched(MODEL_FILES[0])
    except Exception as error:
        raise UsageError(
            f"The text encoder {name} is not a folder, and its {TOKENIZER_FILE} and {MODEL_FILES[0]} cannot be had "
            f"from the Hugging Face hub ({str(error).strip().splitlines()[0]}). "
            f"{option('text_encoder', NO_ENCODER)} leaves text out."
        ) from None
    return f"{repository}@{revision}", folder
