//! The architectures that the kernel runs on.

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
        self.qemu().trim_start_matches("qemu-system-")
    }

    /// The compiler's target. All are soft-float, so an interrupt saves no vector registers.
    pub fn target(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-custom.json",
            Self::Aarch64 => "aarch64-unknown-none-softfloat",
            Self::Riscv64 => "riscv64imac-unknown-none-elf",
        }
    }

    /// The name of the folder that its kernels are built in.
    pub fn folder(self) -> String {
        format!("kernel-{}", self.name())
    }

    /// The emulator's program.
    pub fn qemu(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu-system-x86_64",
            Self::Aarch64 => "qemu-system-aarch64",
            Self::Riscv64 => "qemu-system-riscv64",
        }
    }

    /// The emulator, as something to install.
    pub fn tool(self) -> Tool {
        let package = match self {
            Self::X86_64 => "qemu-system-x86",
            Self::Aarch64 => "qemu-system-arm",
            Self::Riscv64 => "qemu-system-misc",
        };
        Tool::program(self.qemu(), package)
    }

    /// QEMU's arguments for the machine, with a way for the kernel to exit.
    pub fn machine(self) -> &'static str {
        match self {
            Self::X86_64 => "-machine pc -device isa-debug-exit,iobase=0xf4,iosize=4",
            Self::Aarch64 => "-machine virt,gic-version=2 -semihosting",
            Self::Riscv64 => "-machine virt",
        }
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
