//! The one native function that the JVM calls. An error or a panic reaches the JVM as an exception.

use std::sync::Once;

use jni::EnvUnowned;
use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JObject, JString};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Jni(#[from] jni::errors::Error),
    #[error("{0}")]
    Request(String),
}

#[jni::jni_mangle("unskew.spark.protocol.NativeLibrary")]
pub fn call<'jvm>(mut env: EnvUnowned<'jvm>, _library: JObject<'jvm>, request: JString<'jvm>) -> JString<'jvm> {
    // The driver logs a panic's exception once. Rust's usual message on stderr would be a second warning, and might
    // quote a key.
    static QUIET: Once = Once::new();
    QUIET.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    let answered = env.with_env(|env| -> Result<_, Error> {
        let answer = crate::answer_in_json(&request.try_to_string(env)?).map_err(Error::Request)?;
        Ok(JString::from_str(env, answer)?)
    });
    answered.resolve::<ThrowRuntimeExAndDefault>()
}
