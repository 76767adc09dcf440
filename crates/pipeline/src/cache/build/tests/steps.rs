//! A build as separate steps.

use super::*;

/// Plans a build, and gives a way to open the plan as a worker would.
pub(super) fn planned(site: &Site, request: &Request) -> impl Fn() -> Steps + use<> {
    let place = Location::from(site.folder.path().join("plan.json"));
    Steps::plan_with(request, TINY, &Silent).unwrap().save(&place).unwrap();
    move || Steps::open(&place).unwrap()
}

fn share(text: &str) -> Share {
    text.parse().unwrap()
}

#[test]
fn steps_give_the_bytes_of_one_process_however_often_each_runs() {
    let site = Site::new();
    let task = site.task("text2text", "a.tsv", lines().replace("\t5000\n", "\n").as_bytes());
    let mut request = site.request(&task, "whole", 2);
    request.skip_bad_records = true;
    let whole = build_with(&request, TINY, &Silent).unwrap().cache;
    request.cache_dir = site.folder.path().join("steps").into();
    let steps = planned(&site, &request);
    assert_eq!(steps().jobs(), 4);
    let fails = |error: Error, words| assert!(error.to_string().contains(words), "{error}");

    for worker in ["2/3", "0/3", "2/3"] {
        steps().tokenize(share(worker), None, &Silent).unwrap();
    }
    fails(
        steps().pack(Share::ALL, None, &Silent).unwrap_err(),
        "train-00001-00000.part is missing",
    );
    steps().tokenize(share("1/3"), None, &Silent).unwrap();
    steps().pack(share("1/2"), None, &Silent).unwrap();
    fails(steps().commit(&Silent).unwrap_err(), "the pack step is not finished");
    assert!(Cache::try_open(slice::from_ref(&request.cache_dir), "text2text").unwrap().is_none());
    let steps = planned(&site, &request);
    for worker in ["0/2", "0/2", "99/100"] {
        steps().pack(share(worker), None, &Silent).unwrap();
    }
    let built = steps().commit(&Silent).unwrap();

    // Workers that come after the commit, and a second commit, change nothing.
    steps().tokenize(Share::ALL, None, &Silent).unwrap();
    steps().pack(Share::ALL, None, &Silent).unwrap();
    steps().commit(&Silent).unwrap();
    let files = |cache: &Cache| {
        let entries = cache.location().list().unwrap().into_iter();
        entries
            .map(|e| (cache.location().join(&e.name).read().unwrap(), e.name))
            .collect::<Vec<_>>()
    };
    assert!(!built.reused && files(&built.cache) == files(&whole));
    assert!(planned(&site, &request)().commit(&Silent).unwrap().reused);

    request.overwrite = true;
    let steps = planned(&site, &request);
    fails(steps().commit(&Silent).unwrap_err(), "the tokenize step is not finished");
    built.cache.location().delete().unwrap();
    fails(
        steps().tokenize(Share::ALL, None, &Silent).unwrap_err(),
        "the planned build is not there",
    );
}
