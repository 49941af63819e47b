//! Who is waiting to hear from a fill: the request that started it, and its flight if it leads one.

use tokio::sync::oneshot;

use crate::cache::event::{FlightEvent, Report, Resolution};
use crate::cache::flight::Leader;
use crate::policy::key::Key;

pub(super) struct Audience {
    /// `None` once the request that started the fill has had its one report.
    initiator: Option<oneshot::Sender<Report>>,
    flight: Option<Leader<Key, FlightEvent>>,
}

impl Audience {
    pub(super) fn new(flight: Option<Leader<Key, FlightEvent>>) -> (Self, oneshot::Receiver<Report>) {
        let (sender, receiver) = oneshot::channel();
        (Self { initiator: Some(sender), flight }, receiver)
    }

    pub(super) fn initiator_is_waiting(&self) -> bool {
        self.initiator.as_ref().is_some_and(|sender| !sender.is_closed())
    }

    /// Does nothing if the request has had its report, or if its client has hung up.
    pub(super) fn tell_initiator(&mut self, report: Report) {
        if let Some(sender) = self.initiator.take() {
            let _ = sender.send(report);
        }
    }

    pub(super) fn tell_followers(&self, event: FlightEvent) {
        if let Some(flight) = &self.flight {
            flight.announce(event);
        }
    }

    /// `resolution` is the initiator's own, if the fill has fetched one. Otherwise it gets `event` too.
    pub(super) fn finish(mut self, event: FlightEvent, resolution: Option<Resolution>) {
        // The flight ends first, or the initiator's next request could join it and get the same result again.
        if let Some(flight) = self.flight.take() {
            flight.finish(event.clone());
        }
        self.tell_initiator(resolution.map_or(Report::Event(event), Report::Fetched));
    }
}
