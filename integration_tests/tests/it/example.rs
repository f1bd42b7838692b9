//! The connector of docs/internals/writing-a-connector.md does what that page says.

use integration_tests::fakes::help_desk::HelpDesk;

use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

spec_suite!("source-example");
source_suite!(tickets, fixture());

fn fixture() -> Fixture {
    let (desk, records) = (HelpDesk::start(1_200), 1_200);
    Fixture {
        connector: desk.connector(),
        refused: desk.connector().with("token", "mistaken"),
        stream: "tickets",
        cursor: None,
        records,
        has_inner_checkpoint: true,
        add_record: Box::new(move || desk.add_ticket()),
    }
}

#[test]
fn it_honours_a_window_and_stops_paging_after_it() {
    let desk = HelpDesk::start(96);
    let streams = [desk.connector().discover().by_own_cursor("tickets")];
    let from_third_day = desk.connector().with("start_date", "2024-01-03");

    let first = from_third_day
        .clone()
        .with("end_date", "2024-01-04")
        .read(&streams, None)
        .success();
    assert_eq!(first.integers("id"), Vec::from_iter(48..72));
    assert_eq!(desk.take_pages_served(), 5);

    let held_back = from_third_day.read(&streams, Some(&first.state())).success();
    assert_eq!(held_back.integers("id"), Vec::from_iter(72..96));
    assert_eq!(desk.take_pages_served(), 3);

    let unchanged = from_third_day.read(&streams, Some(&held_back.state())).success();
    assert_eq!((unchanged.records().count(), desk.take_pages_served()), (0, 1));

    let earlier = desk
        .connector()
        .read(&streams, Some(&unchanged.state()))
        .success();
    assert_eq!(earlier.integers("id"), Vec::from_iter(0..48));
}

#[test]
fn the_guide_quotes_the_example_exactly() {
    let (page, source) = (
        include_str!("../../../docs/internals/writing-a-connector.md"),
        include_str!("../../../connectors/example/src/main.rs"),
    );
    let quotes: Vec<_> = page
        .split("```rust\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert!(!quotes.is_empty());
    for quote in quotes {
        assert!(source.contains(quote), "the example no longer has:\n{quote}");
    }
}
