//! Serialises plans.

use std::sync::Arc;

use arrow::datatypes::Schema;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use icefold_table::portable::{pack, unpack};

use crate::external;
use crate::session::{self, VERSION};
use crate::task::{TaskExec, Ticket};

/// No message of Ballista's begins with a zero.
const OURS: u8 = 0;

#[derive(Debug)]
pub(crate) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    /// Has the functions that an executor has.
    pub(crate) standard: SessionState,
}

impl Codec {
    pub(crate) fn new() -> Self {
        Self { ballista: BallistaPhysicalExtensionCodec::default(), standard: session::state(session::config()) }
    }

    pub(crate) fn for_ballista() -> BallistaCodec {
        BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), Arc::new(Self::new()))
    }
}

/// Only its name travels. So a host's own function of a standard name must not, nor one that holds a session's zone.
fn check_standard<F: PartialEq>(name: &str, own: &F, standard: Option<&Arc<F>>) -> Result<()> {
    if standard.is_some_and(|standard| **standard == *own) { Ok(()) } else { not_impl_err!("executors lack {name}") }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        ctx: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(own) = buf.strip_prefix(&[OURS]) else { return self.ballista.try_decode(buf, inputs, ctx) };
        let (version, ticket, schema): (String, Ticket, Vec<u8>) = unpack(own).map_err(external)?;
        if version != VERSION {
            return plan_err!("the plan is from Icefold {version}, and this is {VERSION}; run one version");
        }
        let schema: Arc<Schema> = arrow::ipc::reader::StreamReader::try_new(&schema[..], None)?.schema();
        Ok(Arc::new(TaskExec::new(ticket, schema, inputs.first().cloned())))
    }

    fn try_encode(&self, node: Arc<dyn ExecutionPlan>, buf: &mut Vec<u8>) -> Result<()> {
        let Some(own) = node.downcast_ref::<TaskExec>() else { return self.ballista.try_encode(node, buf) };
        let schema = arrow::ipc::writer::StreamWriter::try_new(Vec::new(), &own.schema())?.into_inner()?;
        buf.push(OURS);
        buf.extend_from_slice(&pack(&(VERSION, &own.ticket, schema)).map_err(external)?);
        Ok(())
    }

    fn try_encode_udf(&self, node: &ScalarUDF, _buf: &mut Vec<u8>) -> Result<()> {
        check_standard(node.name(), node, self.standard.scalar_functions().get(node.name()))
    }

    fn try_encode_udaf(&self, node: &AggregateUDF, _buf: &mut Vec<u8>) -> Result<()> {
        check_standard(node.name(), node, self.standard.aggregate_functions().get(node.name()))
    }
}
