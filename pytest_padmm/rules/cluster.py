"""`Cluster`: the GPUs that a step runs on, and how they are placed in nodes."""

from dataclasses import dataclass

MOST_GPUS = 16384
GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Cluster:
    gpus: int = 1
    gpus_per_node: int = GPUS_PER_NODE

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            if type(count) is not int or not 1 <= count <= MOST_GPUS:
                raise ValueError(f"{name} is a whole number from 1 to {MOST_GPUS:,}, got {count!r}")
        if self.gpus % self.local_gpus:
            raise ValueError(
                f"{self.gpus} GPUs do not fill nodes of {self.gpus_per_node}: "
                "change their count, or the GPUs per node"
            )

    @property
    def local_gpus(self) -> int:
        return min(self.gpus, self.gpus_per_node)

    def environment(self) -> dict[str, str]:
        """Return the variables that `torchrun` gives rank 0. A single GPU is started without it."""
        if self.gpus == 1:
            return {}
        return {
            **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), "0"),
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(self.gpus)),
            **dict.fromkeys(("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"),
            "LOCAL_WORLD_SIZE": str(self.local_gpus),
            "GROUP_WORLD_SIZE": str(self.gpus // self.local_gpus),
            "ROLE_NAME": "default",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": "29500",
            "TORCHELASTIC_RUN_ID": "none",
        }


ONE_GPU = Cluster()
