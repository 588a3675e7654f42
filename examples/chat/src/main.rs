//! Chats with SmolLM2-135M-Instruct, or with the relative of it that `CHAT_MODEL` names at build time.

mod generator;
mod network;
#[cfg(test)]
mod tests;

use std::io::{BufRead, IsTerminal, Write, stdin, stdout};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use generator::Generator;
use network::llama::CONTEXT;
use serde_json::{Value, json};
use tokenizers::{DecodeOptions, EncodeOptions, Result, Tokenizer};

/// Answers a prompt, or holds a conversation.
#[derive(Parser)]
struct Arguments {
    /// Without it, each line of the input is a turn
    prompt: Vec<String>,
    /// Always take the likeliest token
    #[arg(long)]
    greedy: bool,
    /// End an answer after this many tokens
    #[arg(long, value_name = "N", default_value_t = 1024)]
    tokens: usize,
    /// Print each answer as one line of JSON, with its tokens and the speeds
    #[arg(long)]
    json: bool,
    /// Repeat the draws of another run
    #[arg(long, value_name = "N", conflicts_with = "greedy")]
    seed: Option<u64>,
}

struct Chat {
    generator: Generator,
    tokenizer: Tokenizer,
    /// The tokenizer's settings and the `messages` so far, which is what its template reads.
    context: Value,
    /// The token that ends an answer.
    end: u32,
}

#[derive(Default)]
struct Answer {
    prompt_ids: Vec<u32>,
    ids: Vec<u32>,
    text: String,
    /// Tokens a second, in the prompt and after it.
    speeds: [f64; 2],
}

impl Chat {
    fn new(seed: Option<u64>) -> Result<Self> {
        let tokenizer = include_str!(concat!(env!("CHAT_MODEL"), "/tokenizer.json"));
        let tokenizer = tokenizers::from_str(tokenizer)?;
        let mut context: Value =
            include_str!(concat!(env!("OUT_DIR"), "/settings.json")).parse()?;
        (context["messages"], context["add_generation_prompt"]) = (json!([]), json!(true));
        let end = context["eos_token"].as_str().and_then(|end| tokenizer.token_to_id(end));
        let end = end.ok_or("the tokenizer lacks its own `eos_token`")?;
        Ok(Self { generator: Generator::new(seed)?, tokenizer, context, end })
    }

    fn messages(&mut self) -> &mut Vec<Value> {
        self.context["messages"].as_array_mut().expect("`new` made the list")
    }

    /// The conversation's tokens, less its oldest turns if an answer needs their room.
    fn prompt(&mut self, room: usize) -> Result<Vec<u32>> {
        let mut jinja = minijinja::Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        let mut bare = EncodeOptions::default();
        bare.add_special_tokens = false;
        loop {
            let template = self.context["chat_template"].as_str().unwrap_or_default();
            let text = jinja.render_str(template, &self.context)?;
            let ids = self.tokenizer.encode(&*text, &bare).wait()?[0].ids().to_vec();
            if ids.len() + room <= CONTEXT || self.messages().len() == 1 {
                return Ok(ids);
            }
            self.messages().drain(..2);
            eprintln!("(the oldest turn is forgotten, to stay within {CONTEXT} tokens)");
        }
    }

    /// Answers in at most `most` tokens, and writes the text as it comes.
    fn answer(&mut self, question: &str, most: usize, out: &mut dyn Write) -> Result<Answer> {
        let earlier = self.messages().clone();
        self.messages().push(json!({"role": "user", "content": question}));
        let prompt_ids = self.prompt(most.min(CONTEXT / 4))?;
        let Some(room) = CONTEXT.checked_sub(prompt_ids.len()) else {
            *self.messages() = earlier;
            let length = prompt_ids.len();
            return Err(
                format!("the prompt has {length} tokens, but the limit is {CONTEXT}").into()
            );
        };
        let mut answer = Answer { prompt_ids, ..Answer::default() };
        let mut stream = self.tokenizer.decode_stream(Vec::new(), DecodeOptions::default());
        let started = Instant::now();
        let (mut token, read) = self.generator.after_all(&answer.prompt_ids)?;
        answer.speeds[0] = read as f64 / started.elapsed().as_secs_f64();
        let started = Instant::now();
        for count in 1..=most {
            answer.ids.push(token);
            let piece = stream.step(&[token])?.unwrap_or_default();
            out.write_all(piece.as_bytes()).and_then(|()| out.flush())?;
            answer.text += &piece;
            if token == self.end || count == most {
                break;
            } else if count > room {
                eprintln!("\n(the answer is cut off at the limit of {CONTEXT} tokens)");
                break;
            }
            token = self.generator.after(token)?;
            answer.speeds[1] = count as f64 / started.elapsed().as_secs_f64();
        }
        self.messages().push(json!({"role": "assistant", "content": answer.text}));
        Ok(answer)
    }
}

fn respond(chat: &mut Chat, question: &str, arguments: &Arguments) -> Result<()> {
    if !arguments.json {
        chat.answer(question, arguments.tokens, &mut stdout())?;
        return Ok(writeln!(stdout())?);
    }
    let answer = chat.answer(question, arguments.tokens, &mut std::io::sink())?;
    let line = json!({
        "prompt_ids": answer.prompt_ids,
        "ids": answer.ids,
        "text": answer.text,
        "prompt_tokens_per_second": answer.speeds[0],
        "tokens_per_second": answer.speeds[1],
    });
    Ok(writeln!(stdout(), "{line}")?)
}

fn run(arguments: &Arguments) -> Result<()> {
    let seed = (!arguments.greedy).then(|| arguments.seed.unwrap_or_else(|| fastrand::u64(..)));
    let mut chat = Chat::new(seed)?;
    if !arguments.prompt.is_empty() {
        return respond(&mut chat, &arguments.prompt.join(" "), arguments);
    }
    let is_typed = stdin().is_terminal();
    let invite = || is_typed.then(|| eprint!("> "));
    invite();
    for line in stdin().lock().split(b'\n') {
        let outcome = match String::from_utf8_lossy(&line?).trim() {
            "" => Ok(()),
            question => respond(&mut chat, question, arguments),
        };
        match outcome {
            Err(error) if is_typed && !error.is::<std::io::Error>() => eprintln!("error: {error}"),
            outcome => outcome?,
        }
        invite();
    }
    Ok(())
}

fn main() -> ExitCode {
    let is_closed = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    match run(&Arguments::parse()) {
        Err(error) if !error.downcast_ref().is_some_and(is_closed) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
