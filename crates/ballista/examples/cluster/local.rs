//! A scheduler and two executors on loopback, in this process. They stop with its runtime.

use std::error::Error;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use datafusion_short_circuit::{SessionStateBuilderExt, ShortCircuitOptions};
use datafusion_short_circuit_ballista::{connect, executor_config, scheduler_config};

/// Starts the cluster, with `functions` in every role and `options` as the executors' defaults,
/// and returns a client.
pub async fn start(
    work_dir: &Path,
    functions: Vec<ScalarUDF>,
    options: ShortCircuitOptions,
) -> Result<SessionContext, Box<dyn Error>> {
    let session = move |config: SessionConfig| -> datafusion::common::Result<SessionState> {
        let mut state = default_session_builder(config)?;
        for function in &functions {
            state.register_udf(Arc::new(function.clone()))?;
        }
        Ok(state)
    };
    let state = session(SessionConfig::new_with_ballista().with_target_partitions(4))?;

    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (host, port) = (Ipv4Addr::LOCALHOST.to_string(), listener.local_addr()?.port());
    let config =
        SchedulerConfig { external_host: host.clone(), bind_port: port, ..Default::default() };
    let config = scheduler_config(config.with_override_session_builder(Arc::new(session)));
    let cluster = BallistaCluster::new_from_config(&config).await?;
    let scheduler =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    tokio::spawn(start_grpc_service_with_listener(listener, scheduler));

    // All are held at once, so that no two are the same.
    let free = (0..4)
        .map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
        .collect::<Result<Vec<_>, _>>()?;
    let ports = free
        .into_iter()
        .map(|socket| Ok(socket.local_addr()?.port()))
        .collect::<std::io::Result<Vec<_>>>()?;
    for &[flight_port, grpc_port] in ports.as_chunks().0 {
        let settings = SessionConfig::new_with_ballista().with_option_extension(options.clone());
        let config = executor_config(ExecutorProcessConfig {
            scheduler_host: host.clone(),
            scheduler_port: port,
            external_host: Some(host.clone()),
            port: flight_port,
            grpc_port,
            vcores: 2,
            override_config_producer: Some(Arc::new(move || settings.clone())),
            work_dir: Some(work_dir.join(flight_port.to_string()).to_string_lossy().into_owned()),
            override_function_registry: Some(Arc::new((&state).into())),
            ..Default::default()
        });
        tokio::spawn(async move {
            if let Err(error) = start_executor_process(Arc::new(config)).await {
                eprintln!("an executor stopped: {error}");
            }
        });
    }
    // `connect` adds the extension, but a state may have it already.
    let state = SessionStateBuilder::from(state).with_short_circuit().build();
    Ok(connect(&format!("df://{host}:{port}"), state).await?)
}
