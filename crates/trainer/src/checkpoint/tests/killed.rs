//! Four processes save together, and one of them is killed.

use std::env;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::*;

const HOSTS: usize = 4;
/// Each host writes a piece per row.
const ROWS: usize = 6;
/// Makes the test binary one host: its number, the launch, the step and the patience in seconds.
const HOST: &str = "TPUFT_TEST_HOST";
const RUN: &str = "TPUFT_TEST_RUN";

/// Every launch has other values, so that a checkpoint put together from two would show.
fn weights(launch: u32) -> HostArray {
    let values = (0..ROWS * HOSTS * 8).map(|index| (launch * 1000 + index as u32) as f32);
    HostArray::new(&[ROWS, HOSTS * 8], values.collect())
}

fn this_test(command: &mut Command) -> &mut Command {
    command.args(["--include-ignored", "--exact", std::thread::current().name().unwrap()])
}

fn be_a_host(run: &Location, orders: &str) {
    let [host, launch, step, patience]: [u32; 4] = serde_json::from_str(orders).unwrap();
    let (host, patience) = (host as usize, Duration::from_secs(patience.into()));
    let job =
        Job { run: run.clone(), launch, patience, keep: 1, ..job(Path::new(""), host, HOSTS) };
    let (whole, region) = (weights(launch), vec![0..ROWS, host * 8..(host + 1) * 8]);
    let tiles = vec![(region.clone(), tile::cut(&whole, &region))];
    let share = Share { name: "weight".into(), shape: whole.shape().clone(), tiles };
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let state = State { seed: launch.into(), ..state(step.into()) };
    job.save(state, vec![share], vec![]).unwrap();
}

fn kill_one_host_in_each_launch(run: &Location) {
    let (mut saved, mut unfinished) = (None, 0);
    for launch in 1..=10_u32 {
        let draw = |what: &[u8], bound| xxh3_64_with_seed(what, launch.into()) as usize % bound;
        let victim = (launch % 5 != 0).then_some(launch as usize % HOSTS);
        let pieces = if launch == 6 { 0 } else { 1 + draw(b"pieces", ROWS) };
        let step = saved.map_or(1, |(step, _)| step + 1);
        let start = |host| {
            let patience = if victim.is_some() { 1 } else { 600 };
            let mut command = Command::new(env::current_exe().unwrap());
            command.env(HOST, format!("[{host}, {launch}, {step}, {patience}]"));
            command.env(RUN, run.to_string()).stdin(Stdio::piped()).stdout(Stdio::null());
            this_test(&mut command).spawn().unwrap()
        };
        let mut hosts: Vec<Child> = (0..HOSTS).map(start).collect();
        for host in (0..HOSTS).filter(|&host| Some(host) != victim || pieces > 0) {
            writeln!(hosts[host].stdin.as_ref().unwrap()).unwrap();
        }
        if let Some(victim) = victim {
            let own = format!("parameters-{launch:08x}-{victim:05}");
            let written = || {
                let entries = step_folder(run, step).list().unwrap();
                entries.iter().filter(|entry| entry.name.starts_with(&own)).count()
            };
            while written() < pieces && hosts[victim].try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
            hosts[victim].kill().unwrap();
        }
        let ended: Vec<_> = hosts.iter_mut().map(|host| host.wait().unwrap().success()).collect();
        assert!(victim.is_some() || ended == [true; HOSTS]);

        // The kill may come after the victim's last write, and then the save is whole.
        let sink = Recorder::default();
        let found = Checkpoint::latest(run, &sink).unwrap();
        assert_eq!(sink.text(), "", "a partial save looked like a damaged one");
        let now = found.as_ref().map(|found| (found.state().step, found.state().seed as u32));
        assert!(now == Some((step, launch)) || (now == saved && !ended[0]), "{now:?} {saved:?}");
        if let Some((found, (_, launch))) = found.zip(now) {
            let read = found.parameters().read("weight", weights(launch).shape());
            assert_eq!(read.unwrap(), weights(launch));
        }
        unfinished += usize::from(now == saved);
        saved = now;
    }
    assert!(unfinished > 0);
    let last = Checkpoint::latest(run, &Silent).unwrap().unwrap();
    assert_eq!(last.location().list().unwrap().len(), HOSTS * ROWS + 1, "leftovers remain");
}

#[test]
fn no_partial_checkpoint_on_disk_is_taken_for_whole() {
    match (env::var(RUN), env::var(HOST)) {
        (Ok(run), Ok(orders)) => be_a_host(&Location::parse(&run).unwrap(), &orders),
        _ => kill_one_host_in_each_launch(&tempfile::tempdir().unwrap().path().into()),
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn no_partial_checkpoint_in_a_bucket_is_taken_for_whole() {
    match (env::var(RUN).map(|run| Location::parse(&run).unwrap()), env::var(HOST)) {
        (Ok(run), Ok(orders)) => be_a_host(&run, &orders),
        (Ok(run), _) => kill_one_host_in_each_launch(&run),
        _ => {
            let python = env::var_os("TPUFT_TEST_PYTHON").expect("TPUFT_TEST_PYTHON must be set");
            let mut server = Command::new("unshare");
            server.arg("-rn").arg(python).args(["-m", "tests.cloud.server", "--bucket", "pod"]);
            server.args(["--latency", "0.02", "--"]).arg(env::current_exe().unwrap());
            server.env(RUN, "gs://pod/run").current_dir(fixture().join("../.."));
            let output = this_test(&mut server).output().unwrap();
            let said =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(said.contains("test result: ok. 1 passed"), "{said}");
        }
    }
}
