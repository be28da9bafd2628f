"""What a training run keeps on disk: the best and last checkpoints, the log, and the state to resume from."""

from contextlib import ExitStack
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
from filelock import FileLock, Timeout

from graformer_deploy.errors import InputError, first_line
from graformer_deploy.model.checkpoint import Checkpoint, read_tensors, save_checkpoint
from graformer_deploy.system.files import write_whole
from graformer_train.optimise import Optimiser

LOG, BEST, LAST, STATE = "metrics.jsonl", "best.safetensors", "last.safetensors", "resume.safetensors"


class Record(msgspec.Struct):
    step: int
    loss: float | None
    """None at step 0, which scores the model that fine-tuning starts from."""
    val_mpjpe_mm: float
    poses_per_s: float | None


def best_of(log: list[Record]) -> Record:
    """The earliest record with the least validation error."""
    return min(log, key=lambda record: record.val_mpjpe_mm)


def read_log(path: Path) -> list[Record]:
    """The log of a run, from its directory or the file itself."""
    try:
        return msgspec.json.Decoder(Record).decode_lines((path / LOG if path.is_dir() else path).read_bytes())
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a training log: {error}") from None


class RunDirectory(ExitStack):
    """`identity` tells one run from another, so that a run is neither resumed nor overwritten by a different one."""

    def __init__(self, path: Path, identity: str, writer: bool) -> None:
        super().__init__()
        self._path = path
        self._identity = identity
        self._writer = writer
        if writer:
            path.mkdir(parents=True, exist_ok=True)
            try:
                self.enter_context(FileLock(path / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"another process is training into {path}; choose another --out") from None

    def restore(self, checkpoint: Checkpoint, optimiser: Optimiser) -> list[Record]:
        """Load the last save, if there is one, and return the log up to it."""
        state = self._path / STATE
        if not state.exists():
            if any((self._path / name).exists() for name in (BEST, LAST)):
                raise InputError(f"{self._path} holds checkpoints but no {STATE} to resume from; choose another --out")
            return []
        try:
            tensors, metadata = read_tensors(state)
        except safetensors.SafetensorError as error:
            raise InputError(f"{state} is damaged: {first_line(error)}; start from {LAST} with --init") from None
        if metadata.get("identity") != self._identity:
            raise InputError(
                f"{self._path} holds a run with another recipe, data, validation set, model or process count; "
                "repeat that run's command to resume it, or choose another --out"
            )
        checkpoint.network.load_state_dict({name: tensors.pop(name) for name in checkpoint.network.state_dict()})
        optimiser.restore(tensors)
        log = msgspec.json.decode(metadata["log"], type=list[Record])
        self._publish(checkpoint, log)
        return log

    def save(self, checkpoint: Checkpoint, optimiser: Optimiser, log: list[Record]) -> None:
        """The state goes first: after a kill, `restore` writes the other files again from it."""
        if self._writer:
            tensors = checkpoint.network.state_dict() | optimiser.state()
            metadata = {"identity": self._identity, "log": msgspec.json.encode(log).decode()}
            write_whole(self._path / STATE, safetensors.torch.save(tensors, metadata))
        self._publish(checkpoint, log)

    def _publish(self, checkpoint: Checkpoint, log: list[Record]) -> None:
        if self._writer:
            save_checkpoint(checkpoint, self._path / LAST)
            if best_of(log) is log[-1]:
                save_checkpoint(checkpoint, self._path / BEST)
            write_whole(self._path / LOG, msgspec.json.Encoder().encode_lines(log))
