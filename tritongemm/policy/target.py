"""What the policy knows of a GPU."""

from dataclasses import dataclass

KIB = 1024


@dataclass(frozen=True)
class Target:
    """One GPU. The rates are what a kernel can reach, and serve the cost model and the roofline."""

    arch: str
    sms: int
    shared_bytes: int  # the most that one program may have
    bytes_per_us: float
    flops_per_us: float  # dense 16-bit, with fp32 sums

    @property
    def is_hopper(self) -> bool:
        return self.arch == "sm90"

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")

    @property
    def warp_size(self) -> int:
        return 64 if self.arch.startswith("gfx9") else 32

    @property
    def splits_fp32(self) -> bool:
        """Whether six bf16 products on the tensor cores beat one fp32 product on the FMA units."""
        return self.arch in ("sm80", "sm90", "sm100", "sm103")

    @property
    def has_fp8(self) -> bool:
        """Whether it multiplies torch's e4m3 and e5m2. AMD's gfx942 has other fp8 types."""
        return self.arch.startswith("sm") and int(self.arch[2:]) >= 89

    def require_fp8(self) -> None:
        if not self.has_fp8:
            raise RuntimeError(
                f"fp8 needs an NVIDIA GPU of compute capability 8.9 (Ada) or later, and {self.arch} has no such fp8: "
                "use int8 or a 16-bit product"
            )

    @property
    def dependent_launch(self) -> bool:
        """Whether a kernel may start while the one before it drains."""
        return self.arch.startswith("sm") and int(self.arch[2:]) >= 90

    def clusters_at_once(self, size: int) -> int:
        """A cluster lies within one GPC. Cards differ, so count on 16 SMs in each but the last, and 12 SMs in none."""
        if size == 2:
            return self.sms // 2
        full, rest = divmod(self.sms - 12, 16)
        return full * (16 // size) + rest // size


# One typical card of each architecture. Hopper's rates were measured on an H100 SXM. The others are about 85% of the
# maker's figures, and only rank configs.
TARGETS = {
    target.arch: target
    for target in (
        Target("sm80", 108, 163 * KIB, 1.7e6, 270e6),  # A100
        Target("sm86", 84, 99 * KIB, 0.65e6, 130e6),  # RTX A6000
        Target("sm89", 128, 99 * KIB, 0.85e6, 140e6),  # RTX 4090
        Target("sm90", 132, 227 * KIB, 3.07e6, 800e6),  # H100
        Target("sm100", 148, 227 * KIB, 6.8e6, 1900e6),  # B200
        Target("sm120", 170, 99 * KIB, 1.5e6, 180e6),  # RTX 5090
        Target("gfx942", 304, 64 * KIB, 4.5e6, 1100e6),  # MI300X
    )
}


def target_named(arch: str) -> Target:
    """The typical card of an architecture, spelled `sm90`, `sm_90a`, `90` or `gfx942`."""
    name = arch.strip().lower().replace("_", "")
    if not name.startswith("gfx"):
        name = "sm" + name.removeprefix("sm").rstrip("af")
    if name not in TARGETS:
        raise ValueError(f"unknown architecture {arch!r}: choose from {', '.join(TARGETS)}")
    return TARGETS[name]
