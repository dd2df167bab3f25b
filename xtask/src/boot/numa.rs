//! A machine with two NUMA nodes. Each has half of the RAM and every other CPU.

use anyhow::{Result, ensure};

use super::Args;
use crate::qemu::Outcome;

/// The MiB of RAM in node 0, which come first. Node 1 has the rest.
fn first_node(args: &Args) -> i64 {
    args.memory / 2
}

/// QEMU's arguments for the nodes, if `args` ask for them.
pub fn arguments(args: &Args) -> Vec<String> {
    if !args.numa {
        return Vec::new();
    }
    let sizes = [first_node(args), args.memory - first_node(args)];
    let words = sizes.into_iter().enumerate().flat_map(|(node, mib)| {
        let cpus = (node..args.cpus).step_by(2);
        let cpus: String = cpus.map(|cpu| format!(",cpus={cpu}")).collect();
        [
            "-object".into(),
            format!("memory-backend-ram,id=ram{node},size={mib}M"),
            "-numa".into(),
            format!("node,nodeid={node},memdev=ram{node}{cpus}"),
        ]
    });
    words.collect()
}

/// Checks that each CPU's memory was in the node that QEMU was told to put the CPU in.
pub fn check(args: &Args, outcome: &Outcome) -> Result<()> {
    if !args.numa {
        return Ok(());
    }
    for cpu in 0..args.cpus {
        let address = outcome.value(&format!("local memory of CPU {cpu}"))?;
        let mib = i64::from_str_radix(address.trim_start_matches("0x"), 16)? >> 20;
        let node = usize::from(mib >= first_node(args));
        ensure!(node == cpu % 2, "CPU {cpu} got {address}, on node {node}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cpu_must_show_memory_of_its_own_node() {
        let args = Args::from_words("--numa --cpus 2 --memory 32").unwrap();
        let passes = |addresses: &[u32]| {
            let line = |(cpu, address)| format!("local memory of CPU {cpu}: {address:#x}");
            let serial = addresses.iter().enumerate().map(line).collect();
            let status = None;
            check(&args, &Outcome { status, serial }).is_ok()
        };
        assert!(passes(&[0xff_ffff, 0x100_0000]));
        assert!(!passes(&[0xff_ffff, 0xff_0000]) && !passes(&[0x100_0000, 0x100_0000]));
        assert!(!passes(&[0xff_ffff]));
    }
}
