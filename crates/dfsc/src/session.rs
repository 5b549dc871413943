//! The session that `datafusion-cli` would make, with the extension and the JSON functions.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::catalog::DynamicFileCatalog;
use datafusion::common::format::ExplainFormat;
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::catalog::DynamicObjectStoreCatalog;
use datafusion_cli::functions::{
    ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc,
};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::object_storage::{StdinCarriesCommands, is_stdin_location};
use datafusion_cli::pool_type::PoolType;
use datafusion_short_circuit::ShortCircuitOptions;

use crate::Result;
use crate::args::Args;
use crate::logs::LogFiles;

pub async fn create(
    args: &Args,
    stores: Arc<InstrumentedObjectStoreRegistry>,
) -> Result<SessionContext> {
    let mut runtime = RuntimeEnvBuilder::new().with_object_store_registry(stores);
    if let Some(limit) = args.memory_limit {
        runtime = runtime.with_memory_pool(match args.mem_pool_type {
            PoolType::Greedy => tracked(GreedyMemoryPool::new(limit), args),
            PoolType::Fair => tracked(FairSpillPool::new(limit), args),
        });
    }
    if let Some(limit) = args.disk_limit {
        runtime = runtime.with_max_temp_directory_size(limit as u64);
    }
    let ctx = SessionContext::new_with_config_rt(config(args)?, runtime.build_arc()?);
    // It is asked before DataFusion's own reader of paths.
    let logs = Arc::new(LogFiles::default());
    let catalogs = Arc::clone(ctx.state().catalog_list());
    ctx.register_catalog_list(Arc::new(DynamicFileCatalog::new(catalogs, Arc::clone(&logs) as _)));
    let mut ctx = ctx.enable_url_table();
    logs.session.with_state(ctx.state_weak_ref());

    datafusion_functions_json::register_all(&mut ctx)?;
    datafusion_short_circuit::register(&ctx)?;
    datafusion_short_circuit::declare_json_functions(&ctx);

    ctx.refresh_catalogs().await?;
    let catalogs = Arc::clone(ctx.state().catalog_list());
    ctx.register_catalog_list(Arc::new(DynamicObjectStoreCatalog::new(
        catalogs,
        ctx.state_weak_ref(),
    )));
    let caches = || Arc::clone(&ctx.runtime_env().cache_manager);
    ctx.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    ctx.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
    ctx.register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(caches())));
    ctx.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches())));
    Ok(ctx)
}

fn config(args: &Args) -> Result<SessionConfig> {
    let mut options = ConfigOptions::from_env()?;
    let is_unset = |variable| std::env::var_os(variable).is_none();
    if is_unset("DATAFUSION_EXPLAIN_FORMAT") {
        options.explain.format = ExplainFormat::Tree;
    }
    if is_unset("DATAFUSION_FORMAT_NULL") {
        "NULL".clone_into(&mut options.format.null);
    }

    // Its errors are read by whoever has the data, and not from a log.
    let mut ours = ShortCircuitOptions::default();
    ours.error_values = true;
    let mut config =
        SessionConfig::from(options).with_information_schema(true).with_option_extension(ours);
    if let Some(rows) = args.batch_size {
        config = config.with_batch_size(rows.get());
    }
    if args.is_interactive()
        || args.file.iter().any(|file| is_stdin_location(&file.to_string_lossy()))
    {
        config = config.with_extension(Arc::new(StdinCarriesCommands));
    }
    Ok(config)
}

fn tracked(pool: impl MemoryPool + 'static, args: &Args) -> Arc<dyn MemoryPool> {
    match NonZeroUsize::new(args.top_memory_consumers) {
        Some(count) => Arc::new(TrackConsumersPool::new(pool, count)),
        None => Arc::new(pool),
    }
}
