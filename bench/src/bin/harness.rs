use clap::Parser;

fn main() -> anyhow::Result<()> {
    lookout_bench::harness::run(&lookout_bench::harness::Options::parse())
}
