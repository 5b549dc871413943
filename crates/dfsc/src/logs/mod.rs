//! Opens log files by their path: `.log` and `.txt` as a column of lines, `.jsonl` and `.ndjson` as JSON.

mod format;
mod text;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{TableProvider, UrlTableFactory};
use datafusion::common::{Result, internal_datafusion_err, plan_err};
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion_session::SessionStore;
use futures::TryStreamExt;

use self::format::LogFormat;

#[derive(Debug, Default)]
pub struct LogFiles {
    pub session: SessionStore,
}

#[async_trait]
impl UrlTableFactory for LogFiles {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(url) =
            name.contains(['.', '/', '*']).then(|| ListingTableUrl::parse(name).ok()).flatten()
        else {
            return Ok(None);
        };
        let session = self.session.get_session().upgrade();
        let state = session
            .and_then(|session| session.read().as_any().downcast_ref::<SessionState>().cloned());
        let state = state.ok_or_else(|| internal_datafusion_err!("the session has gone"))?;
        let Ok(store) = state.runtime_env().object_store(&url) else { return Ok(None) };
        let files = async {
            url.list_all_files(&state, store.as_ref(), "").await?.try_collect::<Vec<_>>().await
        };
        // DataFusion reports a listing that fails.
        let Ok(files) = files.await else { return Ok(None) };
        let formats = files.iter().map(|file| LogFormat::of(&file.location));
        let format = match formats.collect::<Option<Vec<_>>>().as_deref() {
            None => return Ok(None),
            Some([]) => return plan_err!("no file matches '{name}'"),
            Some([first, rest @ ..]) if rest.iter().all(|format| format == first) => *first,
            Some(_) => {
                return plan_err!(
                    "'{name}' matches files of lines and files of JSON: read each kind by itself"
                );
            }
        };
        let options = ListingOptions::new(Arc::new(format)).with_file_extension("");
        let config = ListingTableConfig::new(url).with_listing_options(options);
        Ok(Some(Arc::new(ListingTable::try_new(config.infer_schema(&state).await?)?)))
    }
}
