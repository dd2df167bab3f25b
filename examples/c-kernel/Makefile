# Run `cargo xtask capi` once, then `make run`. This build needs only a C compiler for x86_64.
UMALLOC ?= ../../target/capi
KERNEL ?= $(UMALLOC)/c-kernel.elf

CFLAGS = -std=c11 -O2 -Wall -Wextra -Werror -ffreestanding -fno-pie -fno-stack-protector \
	-fcf-protection=none -mno-red-zone -mgeneral-regs-only -I$(UMALLOC)
LDFLAGS = -nostdlib -static -no-pie -Wl,-T,link.ld,--gc-sections,--build-id=none

$(KERNEL): boot.S machine.c main.c $(UMALLOC)/libumalloc.a machine.h link.ld
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.S %.c %.a,$^)

# The kernel passes by making QEMU exit with 33.
.PHONY: run
run: $(KERNEL)
	qemu-system-x86_64 -nic none -display none -serial stdio -no-reboot \
		-device isa-debug-exit,iobase=0xf4,iosize=4 -kernel $<; test $$? -eq 33
