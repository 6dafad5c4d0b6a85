#![allow(dead_code,unused_imports)]
mod trace; mod profilers; mod read; mod analysis; mod causes; mod diagnosis;
pub fn run(){ let t=read::read(&[std::env::args().nth(2).unwrap().into()],&Default::default()); let Ok(t)=t else {eprintln!("{:#}",t.unwrap_err()); std::process::exit(2)}; let a=analysis::Analysis::new(&t).unwrap(); println!("{}",serde_json::to_string(&diagnosis::diagnose(&a,String::new()).report).unwrap());}
