fn main() -> std::process::ExitCode {
    quotaview::cli::main()
}
