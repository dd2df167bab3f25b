//! The architectures that the kernel runs on.

use crate::qemu::Board;
use crate::tools::Tool;

/// An architecture, with the QEMU machine that the kernel expects.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Arch {
    /// A PC, entered by PVH.
    #[value(name = "x86_64")]
    X86_64,
    /// The `virt` machine, at EL1.
    Aarch64,
    /// The `virt` machine, under OpenSBI.
    Riscv64,
}

impl Arch {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::X86_64, Self::Aarch64, Self::Riscv64];

    /// The usual name.
    pub fn name(self) -> &'static str {
        self.board().emulator.trim_start_matches("qemu-system-")
    }

    /// Its machine. All the targets are soft-float, so an interrupt saves no vector registers.
    pub fn board(self) -> Board {
        match self {
            Self::X86_64 => Board {
                target: "x86_64-custom.json",
                emulator: "qemu-system-x86_64",
                machine: "-machine pc -device isa-debug-exit,iobase=0xf4,iosize=4",
            },
            Self::Aarch64 => Board {
                target: "aarch64-unknown-none-softfloat",
                emulator: "qemu-system-aarch64",
                machine: "-machine virt,gic-version=2 -semihosting",
            },
            Self::Riscv64 => Board {
                target: "riscv64imac-unknown-none-elf",
                emulator: "qemu-system-riscv64",
                machine: "-machine virt",
            },
        }
    }

    /// The compiler's target.
    pub fn target(self) -> &'static str {
        self.board().target
    }

    /// The emulator, as something to install.
    pub fn tool(self) -> Tool {
        self.board().tool()
    }

    /// QEMU's CPU model, unless another is asked for.
    pub fn default_model(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu64",
            Self::Aarch64 => "cortex-a72",
            Self::Riscv64 => "rv64",
        }
    }

    /// The most CPUs that the kernel and the machine's interrupt controller allow.
    pub fn max_cpus(self) -> usize {
        match self {
            Self::X86_64 | Self::Riscv64 => 32,
            Self::Aarch64 => 8,
        }
    }
}
