use std::sync::{Arc, LazyLock};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use serde_json::{Value, json};

use super::{Group, Listener, PASSWORD, READER, Topic, listener};
use crate::harness::wait::WAIT_LIMIT;
use crate::{Connector, Sandbox, SandboxOptions, ServerImage, unique_name, wait_until};

const ZOOKEEPER_PORT: u16 = 2181;

/// Nothing expires, whatever its timestamp. The ZooKeeper session outlasts a [`Broker::pause`].
const SETTINGS: &str = "
broker.id=1
log.dirs=log
log.retention.hours=-1
log.cleaner.backoff.ms=100
log.cleaner.dedupe.buffer.size=4000000
auto.create.topics.enable=false
controlled.shutdown.enable=false
group.initial.rebalance.delay.ms=0
num.network.threads=1
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
zookeeper.session.timeout.ms=300000
";

#[must_use]
#[derive(Default)]
pub struct BrokerBuilder {
    sandbox: SandboxOptions,
    settings: String,
}

impl BrokerBuilder {
    /// A line of `server.properties`.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name}={value}\n");
        self
    }

    /// Denies [`READER`] whatever [`Broker::acls`] has not allowed. [`Listener::Plaintext`] has no limits.
    pub fn authorizer(self) -> Self {
        self.setting("authorizer.class.name", "kafka.security.auth.SimpleAclAuthorizer")
            .setting("super.users", "User:ANONYMOUS")
    }

    /// Joins a Docker network. See [`Broker::network_address`].
    pub fn network(mut self, name: &str) -> Self {
        self.sandbox.network = Some(name.into());
        self
    }

    /// Runs as a local process, so that no Docker proxy sits in front of the ports.
    pub fn local(mut self) -> Self {
        self.sandbox.local = true;
        self
    }

    pub fn start(mut self) -> Broker {
        self.sandbox
            .ports
            .extend(listener::ports().chain([ZOOKEEPER_PORT]));
        let broker = Broker {
            sandbox: Arc::new(Sandbox::start(Broker::image(), &self.sandbox)),
        };
        let sandbox = broker.sandbox();
        let zookeeper = broker.zookeeper();
        let port = sandbox.port(ZOOKEEPER_PORT).inside;
        sandbox.write(
            "zookeeper.properties",
            format!(
                "dataDir=zookeeper\nclientPortAddress=127.0.0.1\nclientPort={port}\n\
                 forceSync=no\npreAllocSize=1024\nmaxSessionTimeout=300000"
            ),
        );
        sandbox.daemon(
            "zookeeper",
            "kafka-run -Xmx128m -Dzookeeper.jmx.log4j.disable=true \
             org.apache.zookeeper.server.ZooKeeperServerMain zookeeper.properties",
            "binding to port",
        );
        let listeners = listener::set_up(sandbox, self.sandbox.network.is_some());
        sandbox.write(
            "server.properties",
            format!(
                "zookeeper.connect={zookeeper}{SETTINGS}{listeners}{}",
                self.settings
            ),
        );
        broker.start();
        broker
    }
}

/// A running cluster of one broker. Stops when its last clone, topic and group are dropped.
#[derive(Clone)]
pub struct Broker {
    sandbox: Arc<Sandbox>,
}

impl Broker {
    /// The broker that the tests of this process share. It accepts SCRAM. Do not change its settings.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(|| {
            let broker = Broker::builder().start();
            broker.add_scram_credentials();
            broker
        });
        &SHARED
    }

    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// The image, which has the programs `kafka-run` and `kcat`.
    pub fn image() -> &'static ServerImage {
        static IMAGE: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("kafka"));
        &IMAGE
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// `host:port`, for `bootstrap_servers`.
    pub fn address(&self, listener: Listener) -> String {
        listener.address(&self.sandbox)
    }

    /// The plaintext address for containers on [`BrokerBuilder::network`].
    pub fn network_address(&self) -> String {
        format!("{}:{}", self.sandbox.container_name(), listener::NETWORK_PORT)
    }

    /// A connector config for all topics.
    pub fn config(&self) -> Value {
        json!({"bootstrap_servers": self.address(Listener::Plaintext)})
    }

    pub fn connector(&self) -> Connector {
        Connector::new("source-kafka", self.config())
    }

    /// Creates a topic with a unique name, and settings such as `("retention.ms", "1000")`.
    pub fn topic(&self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        self.topic_named(&unique_name("topic"), partitions, settings)
    }

    pub fn topic_named(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        Topic::create(self, name, partitions, settings)
    }

    /// A consumer group with a unique id. The broker learns of the group at its first commit or member.
    pub fn group(&self) -> Group {
        Group::new(self)
    }

    /// Lets [`READER`] log in with SCRAM too. PLAIN needs no such step.
    pub fn add_scram_credentials(&self) {
        self.sandbox.sh(&format!(
            "kafka-run kafka.admin.ConfigCommand --zookeeper {} --alter --entity-type users --entity-name {READER} \
             --add-config 'SCRAM-SHA-256=[password={PASSWORD}],SCRAM-SHA-512=[password={PASSWORD}]'",
            self.zookeeper()
        ));
        let applied = format!("Processing override for entityPath: users/{READER}");
        wait_until("the broker has the credentials", || self.log().contains(&applied));
    }

    /// Runs `kafka-acls`, as in `--add --allow-principal User:reader --operation Read --topic t`.
    pub fn acls(&self, arguments: &str) {
        self.sandbox.sh(&format!(
            "kafka-run kafka.admin.AclCommand --authorizer-properties zookeeper.connect={} --force {arguments}",
            self.zookeeper()
        ));
    }

    /// Starts a stopped broker on the ports it had, and waits until every partition has its leader.
    pub fn start(&self) {
        // The codecs unpack their native libraries there.
        let options = format!("-Xmx512m -Djava.io.tmpdir={}", self.sandbox.library_dir());
        let command = format!("kafka-run {options} kafka.Kafka server.properties");
        self.sandbox.daemon("kafka", &command, "id=1] started");
        let admin = self.admin_client();
        wait_until("the broker leads its partitions", || {
            admin
                .inner()
                .fetch_metadata(None, WAIT_LIMIT)
                .is_ok_and(|cluster| {
                    let mut partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
                    !cluster.brokers().is_empty() && partitions.all(|partition| partition.leader() >= 0)
                })
        });
    }

    pub fn stop(&self) {
        self.sandbox.end("kafka.job", "TERM");
    }

    /// Stops with no warning, so that the next start recovers the logs.
    pub fn crash(&self) {
        self.sandbox.end("kafka.job", "KILL");
        // The dead broker's session would keep the next one from registering.
        self.sandbox.sh(&format!(
            "printf '%s\\n' 'delete /brokers/ids/1' 'delete /controller' quit |
             kafka-run org.apache.zookeeper.ZooKeeperMain -server {}",
            self.zookeeper()
        ));
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Freezes the broker: connections stay open, and nothing is answered.
    pub fn pause(&self) {
        self.sandbox.sh("kill -STOP $(cat kafka.job)");
    }

    pub fn resume(&self) {
        self.sandbox.sh("kill -CONT $(cat kafka.job)");
    }

    /// The broker's log since its last start.
    pub fn log(&self) -> String {
        self.sandbox.sh("cat kafka.log")
    }

    /// The settings of a client that may do anything.
    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address(Listener::Plaintext));
        config
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "200");
        config
            .set("retry.backoff.ms", "20")
            .set("socket.nagle.disable", "true");
        config.set("enable.metrics.push", "false");
        config
    }

    /// Makes a request with a new client, which remembers nothing of topics that have since changed.
    pub(super) fn administer<T>(
        &self,
        request: impl AsyncFnOnce(&AdminClient<DefaultClientContext>, &AdminOptions) -> T,
    ) -> T {
        let options = AdminOptions::new()
            .request_timeout(Some(WAIT_LIMIT))
            .operation_timeout(Some(WAIT_LIMIT));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .expect("a runtime");
        runtime.block_on(request(&self.admin_client(), &options))
    }

    fn admin_client(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().expect("an admin client")
    }

    fn zookeeper(&self) -> String {
        format!("127.0.0.1:{}", self.sandbox.port(ZOOKEEPER_PORT).inside)
    }
}
