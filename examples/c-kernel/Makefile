# Build the archive once, then `make run` with the same choices:
#
#   cargo xtask capi --arch riscv64 --abi lp64d --guard pinned
#   make run ARCH=riscv64 ABI=lp64d GUARD=pinned
#
# x86_64 and x86 need only the C compiler of an x86_64 host. The others use clang and lld, or the gcc
# that CROSS_COMPILE names. OVERFLOW=1 overflows a stack on purpose, to show its guard.
ARCH ?= x86_64
ABI ?= lp64
GUARD ?= hinted

space := $() $()
VARIANT := $(subst $(space),-,$(filter-out x86_64 lp64 hinted,$(ARCH) $(ABI) $(GUARD)))
UMALLOC ?= ../../target/capi/$(VARIANT)
KERNEL ?= $(UMALLOC)/c-kernel$(if $(OVERFLOW),-overflow).elf

PC_FLAGS = -fcf-protection=none -mno-red-zone -mgeneral-regs-only
PC_QEMU = -device isa-debug-exit,iobase=0xf4,iosize=4
ifeq ($(ARCH),x86_64)
  BASE = 0x100000
  ARCH_FLAGS = $(PC_FLAGS)
  QEMU = qemu-system-x86_64 $(PC_QEMU)
else ifeq ($(ARCH),x86)
  BASE = 0x100000
  ARCH_FLAGS = -m32 $(PC_FLAGS)
  QEMU = qemu-system-i386 $(PC_QEMU)
else ifeq ($(ARCH),aarch64)
  BASE = 0x40200000
  ARCH_FLAGS = -mgeneral-regs-only -mstrict-align -ffixed-x18
  QEMU = qemu-system-aarch64 -machine virt,gic-version=2 -cpu cortex-a72 -semihosting
else ifeq ($(ARCH),riscv64)
  BASE = 0x80200000
  # Before version 15, lld cannot relax.
  ARCH_FLAGS = -march=rv64gc -mabi=$(ABI) -mcmodel=medany -mno-relax
  QEMU = qemu-system-riscv64 -machine virt
else
  $(error ARCH is x86_64, x86, aarch64 or riscv64)
endif

IS_PC = $(filter x86%,$(ARCH))
ifdef CROSS_COMPILE
  CC = $(CROSS_COMPILE)gcc
else ifeq ($(IS_PC),)
  CC = clang --target=$(ARCH)-linux-gnu -fuse-ld=lld -Qunused-arguments
endif

CFLAGS = -std=c11 -O2 -Wall -Wextra -Werror -ffreestanding -fno-pie -fno-stack-protector $(ARCH_FLAGS) \
	$(if $(filter pinned,$(GUARD)),-DPINNED) $(if $(OVERFLOW),-DOVERFLOW) -I. -I$(UMALLOC)
LDFLAGS = -nostdlib -static -no-pie -Wl,--defsym=BASE=$(BASE),-T,link.ld,--gc-sections,--build-id=none
SOURCES = $(ARCH)/boot.S $(ARCH)/machine.c $(if $(IS_PC),pc.c) stacks.c main.c

$(KERNEL): $(SOURCES) $(UMALLOC)/libumalloc.a $(wildcard *.h) link.ld Makefile
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.S %.c %.a,$^)

# The kernel passes by making QEMU exit with 33.
BOOT = $(QEMU) -m 128 -nic none -display none -serial stdio -no-reboot -kernel $(abspath $(KERNEL))
.PHONY: run qemu-line
run: $(KERNEL)
	$(BOOT); test $$? -eq 33
qemu-line:
	@echo $(BOOT)
