//! The wire formats besides Chat Completions, and what requests cost.

use cordon_eval::{Meter, Model, ModelChoice, Request};
use cordon_report::Trajectory;
use serde_json::{Value, json};

use crate::fixtures::{SOLVE, TINY};
use crate::support::model::{Answer, ScriptedModel};
use crate::support::{Eval, trajectory};

#[test]
fn an_anthropic_model_keeps_its_thinking_and_its_cache() {
    let thought = json!({"type": "thinking", "thinking": "Write 42.", "signature": "sig"});
    let call = |id, command| json!({"type": "tool_use", "id": id, "name": "bash", "input": {"command": command}});
    let reply = |content: &Value| {
        let usage = json!({
            "input_tokens": 10,
            "cache_read_input_tokens": 1000,
            "cache_creation_input_tokens": 100,
            "output_tokens": 20,
        });
        let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
        let blocks = content.as_array().into_iter().flatten();
        events.extend(
            blocks.map(|block| json!({"type": "content_block_start", "content_block": block})),
        );
        events.push(json!({"type": "message_stop"}));
        Answer::events(&events)
    };
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error"}});
    let first = json!([thought, call("a", SOLVE), call("b", "cat answer")]);
    let last = json!([{"type": "text", "text": "Fixed."}]);
    let model = ScriptedModel::start([Answer::events(&[overloaded]), reply(&first), reply(&last)]);
    let mut eval = Eval::new([&*TINY]).model(&model).args([
        "--api=anthropic",
        r#"--param=thinking={"type": "adaptive"}"#,
        "--price=input=3,output=15,cached=0.3",
    ]);
    eval.command.env("ANTHROPIC_API_KEY", "for-anthropic").env("OPENAI_API_KEY", "for-another");
    let run = eval.run().resolving(1);

    let request = &model.requests()[2];
    let headers =
        ["x-api-key", "anthropic-version", "authorization"].map(|name| request.header(name));
    assert_eq!(headers, [Some("for-anthropic"), Some("2023-06-01"), Some("Bearer for-anthropic")]);
    assert_eq!(request.body["stream"], true);
    assert_eq!(
        (&*request.path, &request.body["thinking"]),
        ("/v1/messages", &json!({"type": "adaptive"}))
    );
    let [task, said, results] = &request.body["messages"].as_array().unwrap()[..] else { panic!() };
    assert_eq!(said["content"], first);
    assert_eq!(results["content"][1]["tool_use_id"], "b");
    assert!(results["content"][1]["content"].as_str().unwrap().starts_with("42\n"));
    for end in [&request.body["system"][0], &task["content"][0], &results["content"][1]] {
        assert_eq!(end["cache_control"]["type"], "ephemeral");
    }
    assert_eq!(request.body.to_string().matches("cache_control").count(), 3);

    assert_eq!(trajectory(run.only()).replies().next().unwrap().reasoning, "Write 42.");
    // Twice 10 at $3, 1000 at $0.30, 100 at $3.75 and 20 at $15.
    assert_eq!(
        run.report.summary.usage.to_string(),
        "2220 tokens in (2000 cached), 40 out, $0.0020"
    );
}

#[test]
fn a_model_behind_responses_gets_its_encrypted_reasoning_back() {
    let summary = json!([{"type": "summary_text", "text": "Write 42."}]);
    let thought =
        json!({"type": "reasoning", "id": "r", "summary": summary, "encrypted_content": "x"});
    let arguments = json!({"command": SOLVE}).to_string();
    let call =
        json!({"type": "function_call", "call_id": "a", "name": "bash", "arguments": arguments});
    let done = json!({"type": "message", "role": "assistant", "content": [{"text": "Fixed."}]});
    let usage = json!({"input_tokens": 5, "output_tokens": 3, "output_tokens_details": {"reasoning_tokens": 2}});
    let reply = |output| Answer(200, json!({"output": output, "usage": usage}));
    let model = ScriptedModel::start([reply(json!([thought, call])), reply(json!([done]))]);
    let run = Eval::new([&*TINY]).model(&model).args(["--api=responses"]).run().resolving(1);

    let request = &model.requests()[1];
    assert_eq!((&*request.path, &request.body["store"]), ("/v1/responses", &json!(false)));
    assert_eq!(request.body["tools"][0]["strict"], false);
    let input = request.body["input"].as_array().unwrap();
    assert_eq!(input[2..4], [thought, call]);
    assert_eq!(
        (&input[4]["type"], &input[4]["call_id"]),
        (&json!("function_call_output"), &json!("a"))
    );
    let said: Vec<_> = trajectory(run.only())
        .replies()
        .map(|reply| format!("{}|{}", reply.reasoning, reply.text))
        .collect();
    assert_eq!(said, ["Write 42.|", "|Fixed."]);
    let usage = run.report.summary.usage;
    assert_eq!((usage.reasoning_tokens, usage.dollars), (4, None));
}

/// The text of one reply, or the fault, and the tokens that were paid for.
fn ask(server: &ScriptedModel, temperature: Option<f64>) -> (Result<String, String>, u64) {
    let base_url = Some(server.base_url().to_owned());
    let choice = ModelChoice { name: "m".into(), base_url, ..ModelChoice::default() };
    let (model, meter) = (Model::new(&choice, |_| None).expect("a model"), Meter::default());
    let trajectory = &Trajectory::opening("Be brief.".into(), "Hello.".into());
    let asking = model.complete(Request { trajectory, tools: &[], temperature }, &meter);
    let reply = tokio::runtime::Runtime::new().expect("start a runtime").block_on(asking);
    let text = reply.map(|reply| reply.expect("room for a reply").text);
    (text.map_err(|fault| fault.message), meter.spent().tokens())
}

#[test]
fn a_reply_that_the_server_aborts_is_paid_for_and_asked_for_again() {
    let aborted = Answer::message(json!({"content": "He"}), "abort");
    let model = ScriptedModel::start([aborted, Answer::text("Hello.")]);
    let tokens = 2 * (Answer::INPUT_TOKENS + Answer::OUTPUT_TOKENS);
    assert_eq!(ask(&model, None), (Ok("Hello.".into()), tokens));
}

#[test]
fn a_model_that_takes_no_temperature_is_sampled_at_its_own() {
    let refusing = |complaint: &'static str| {
        ScriptedModel::answering(move |_, request| match request.body["temperature"] {
            Value::Null => Answer::text("Hello."),
            _ => Answer::error(400, complaint),
        })
    };
    let fixed = refusing("`temperature` is deprecated for this model.");
    assert_eq!(ask(&fixed, Some(0.7)).0, Ok("Hello.".into()));
    let bounded = refusing("temperature must be at most 2");
    assert!(ask(&bounded, Some(7.0)).0.unwrap_err().contains("at most 2"));
}

#[test]
fn a_search_by_the_provider_cannot_be_turned_on() {
    let is_taken = |name: &str, parameter: &str| {
        let parameters = [(parameter.to_owned(), json!(true))].into_iter().collect();
        let choice = ModelChoice { name: name.into(), parameters, ..ModelChoice::default() };
        Model::new(&choice, |_| None).is_ok()
    };
    assert!(is_taken("m:nitro", "enable_thinking"));
    assert!(!is_taken("m:online:nitro", "enable_thinking"));
    assert!(!is_taken("m:nitro", "enable_search") && !is_taken("m:nitro", "mcp_servers"));
}

#[test]
fn a_cap_that_could_not_hold_is_not_ignored() {
    let model = ScriptedModel::start([Answer::bash("true")]).base_url().to_owned();
    let eval = Eval::new([&*TINY]);
    let refusal = eval
        .refusal(&format!("eval tasks.jsonl --out run --model m --base-url {model} --max-cost 1"));
    assert!(refusal.contains("needs the price of m") && !eval.path("run").exists(), "{refusal}");

    let Answer(status, mut uncounted) = Answer::bash("true");
    uncounted["usage"].take();
    let model = ScriptedModel::start([Answer(status, uncounted)]);
    let run = eval.model(&model).args(["--run-max-tokens", "1M"]).run();
    assert!(run.progress.contains("counts no tokens"), "{}", run.progress);
    assert_eq!((model.requests().len(), run.report.summary.scored), (1, 0));
}
