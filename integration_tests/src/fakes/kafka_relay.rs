//! A relay on loopback that makes the real broker answer as some other Kafka services do.
//!
//! The relay edits replies in the test broker's versions: Metadata 8, ListOffsets 5 and Fetch 11.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use super::{aws, identity_provider};
use crate::servers::kafka::{Broker, Listener};

const FETCH: i64 = 1;
const LIST_OFFSETS: i64 = 2;
const METADATA: i64 = 3;
const FIND_COORDINATOR: i64 = 10;
const API_VERSIONS: i64 = 18;
const DESCRIBE_CONFIGS: i64 = 32;
const SASL_AUTHENTICATE: i64 = 36;

#[derive(Clone, Copy)]
pub enum Quirk {
    /// Every message takes this long to read. A fetch that allows less comes back empty, as it does from
    /// tiered storage before Kafka 3.8.
    TieredStorage(Duration),
    /// The broker does not offer DescribeConfigs, like Azure's Event Hubs.
    NoDescribeConfigs,
    /// ListOffsets gives at most `offset` for this partition, while fetches give the true end.
    LowEnd { partition: i32, offset: i64 },
    /// Metadata leaves out partition 0 of each topic that has several.
    MissingPartition,
    /// An OAUTHBEARER token must be signed for MSK. The broker must take unsigned tokens on its SASL listener.
    MskIam,
}

impl Quirk {
    /// Starts a relay that lasts as long as the process, and returns its address for `bootstrap_servers`.
    pub fn relay(self, broker: &Broker) -> String {
        let listener = if matches!(self, Self::MskIam) {
            Listener::SaslPlaintext
        } else {
            Listener::Plaintext
        };
        let real: SocketAddr = broker.address(listener).parse().expect("the broker's address");
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let own = listener.local_addr().expect("an address");
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                thread::spawn(move || self.serve(client, real, own));
            }
        });
        own.to_string()
    }

    /// Serves a connection's requests one at a time, as a broker does.
    fn serve(self, mut client: TcpStream, real: SocketAddr, own: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(real)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        loop {
            let mut request = Frame::read(&mut client)?;
            let api = request.number(2);
            let version = request.number(2);
            if matches!((self, api), (Self::MskIam, SASL_AUTHENTICATE)) {
                exchange_token(&mut request);
            }
            request.write(&mut server)?;
            let mut reply = Frame::read(&mut server)?;
            if matches!(api, METADATA | FIND_COORDINATOR) {
                reply.replace(&advertised(real), &advertised(own));
            }
            // The correlation id.
            reply.skip(4);
            match (self, api) {
                (Self::TieredStorage(latency), FETCH) => {
                    assert_eq!(version, 11);
                    delay_messages(request, &mut reply, latency);
                }
                (Self::NoDescribeConfigs, API_VERSIONS) => hide_describe_configs(&mut reply),
                (Self::LowEnd { partition, offset }, LIST_OFFSETS) => {
                    assert_eq!(version, 5);
                    lower_offset(&mut reply, partition, offset);
                }
                (Self::MissingPartition, METADATA) => {
                    assert_eq!(version, 8);
                    drop_partition(&mut reply);
                }
                _ => {}
            }
            reply.write(&mut client)?;
        }
    }
}

fn advertised(address: SocketAddr) -> Vec<u8> {
    [
        address.ip().to_string().as_bytes(),
        &i32::from(address.port()).to_be_bytes(),
    ]
    .concat()
}

/// Replaces a token that MSK would take by one that the broker takes.
fn exchange_token(request: &mut Frame) {
    // The correlation id and the client's id.
    request.skip(4).skip_string().number(4);
    let text = String::from_utf8_lossy(&request.bytes[request.at..]).into_owned();
    let token = text
        .split('\x01')
        .find_map(|part| part.strip_prefix("auth=Bearer "));
    if let Some(token) = token.filter(|token| aws::is_valid_kafka_token(token)) {
        let text = text.replace(token, &identity_provider::unsigned_token(900));
        request.rewrite(4, text.len() as i64);
        request.bytes.splice(request.at.., text.bytes());
    }
}

fn delay_messages(mut request: Frame, reply: &mut Frame, latency: Duration) {
    // The correlation id, the client's id and the replica's id.
    request.skip(4).skip_string().skip(4);
    let allowed = Duration::from_millis(request.number(4) as u64);
    let mut has_messages = false;
    // The throttle time, the error and the session.
    for _topic in 0..reply.skip(10).number(4) {
        for _partition in 0..reply.skip_string().number(4) {
            // The id, the error and three offsets. Then the aborted transactions and the preferred replica.
            let size = reply.skip(30).skip_array(16).skip(4).number(4).max(0) as usize;
            has_messages |= size > 0;
            if allowed < latency {
                reply.rewrite(4, 0);
                reply.bytes.drain(reply.at..reply.at + size);
            } else {
                reply.skip(size);
            }
        }
    }
    if has_messages {
        thread::sleep(allowed.min(latency));
    }
}

fn hide_describe_configs(reply: &mut Frame) {
    for _api in 0..reply.skip(2).number(4) {
        if reply.number(2) == DESCRIBE_CONFIGS {
            reply.rewrite(2, i16::MAX.into());
        }
        reply.skip(4);
    }
}

fn lower_offset(reply: &mut Frame, partition: i32, highest: i64) {
    for _topic in 0..reply.skip(4).number(4) {
        for _partition in 0..reply.skip_string().number(4) {
            let id = reply.number(4);
            // The error and the timestamp.
            let offset = reply.skip(10).number(8);
            if id == i64::from(partition) {
                reply.rewrite(8, offset.min(highest));
            }
            reply.skip(4);
        }
    }
}

fn drop_partition(reply: &mut Frame) {
    for _broker in 0..reply.skip(4).number(4) {
        reply.skip(4).skip_string().skip(4).skip_string();
    }
    // The cluster's id and the controller.
    for _topic in 0..reply.skip_string().skip(4).number(4) {
        let count = reply.skip(2).skip_string().skip(1).number(4);
        if count > 1 {
            reply.rewrite(4, count - 1);
        }
        for _partition in 0..count {
            let start = reply.at;
            let id = reply.skip(2).number(4);
            // The leader and its epoch, and three lists of replicas.
            reply.skip(8).skip_array(4).skip_array(4).skip_array(4);
            if count > 1 && id == 0 {
                reply.bytes.drain(start..reply.at);
                reply.at = start;
            }
        }
        reply.skip(4);
    }
}

/// A request or a reply, and how far it has been parsed.
struct Frame {
    bytes: Vec<u8>,
    at: usize,
}

impl Frame {
    fn read(socket: &mut TcpStream) -> io::Result<Self> {
        let mut size = [0; 4];
        socket.read_exact(&mut size)?;
        let mut bytes = vec![0; u32::from_be_bytes(size) as usize];
        socket.read_exact(&mut bytes)?;
        Ok(Self { bytes, at: 0 })
    }

    fn write(&self, socket: &mut TcpStream) -> io::Result<()> {
        socket.write_all(&[&(self.bytes.len() as u32).to_be_bytes()[..], &self.bytes].concat())
    }

    /// Parses a signed big-endian integer of `width` bytes.
    fn number(&mut self, width: usize) -> i64 {
        let bytes = &self.bytes[self.at..self.at + width];
        self.at += width;
        bytes[1..].iter().fold(i64::from(bytes[0] as i8), |high, byte| {
            high << 8 | i64::from(*byte)
        })
    }

    /// Replaces the number that was just parsed.
    fn rewrite(&mut self, width: usize, number: i64) {
        self.bytes[self.at - width..self.at].copy_from_slice(&number.to_be_bytes()[8 - width..]);
    }

    fn skip(&mut self, size: usize) -> &mut Self {
        self.at += size;
        self
    }

    fn skip_string(&mut self) -> &mut Self {
        let size = self.number(2).max(0);
        self.skip(size as usize)
    }

    fn skip_array(&mut self, item_size: usize) -> &mut Self {
        let count = self.number(4).max(0);
        self.skip(count as usize * item_size)
    }

    fn replace(&mut self, old: &[u8], new: &[u8]) {
        if let Some(start) = self.bytes.windows(old.len()).position(|window| window == old) {
            self.bytes.splice(start..start + old.len(), new.iter().copied());
        }
    }
}
