<!-- Every setting, where it has an effect. In `this|other`, the test tries the other value; the rest it tries to remove. -->
<BatchOrchestration timezone="UTC|Asia/Tokyo" request_queue="IN" keep_history="P9D" console_url="https://jobs.example.com"
    wallet="purse" wsdl_folder="copies">
  <Variable name="SERVER">{server}</Variable>
  <Variable name="PATH" env="TEST_PATH">/jobs</Variable>
  <Include>included.xml</Include>
  <Secret name="a" env="TEST_SECRET"/>
  <Secret name="b" file="secret.txt"/>
  <Secret name="c"/>
  <Database name="db"><url>sqlite:///data.db</url></Database>
  <Storage name="files"><url>files</url></Storage>
  <Instance name="NORTH|SOUTH" product="billing"><Variable name="AREA">n|m</Variable></Instance>
  <Instance name="WEST" product="billing|rating" enabled="false"><Variable name="AREA">w</Variable></Instance>

  <Calendar name="days" complete_through="2030">
    <holidays country="DE|AT"/><holidays country="DE" region="BY" categories="catholic"/><holidays market="NYSE|ECB"/>
    <weekend>FRI</weekend><closed>2027-03-03</closed><open>2027-01-01</open>
  </Calendar>
  <Schedule name="daily">
    <scheduled_time>02:00|03:00</scheduled_time><duration_in_days>2</duration_in_days><calendar roll="next">days</calendar>
    <start>2900-01-01T00:00</start><end>2901-01-01T00:00</end><timezone>Asia/Tokyo</timezone><jitter>PT1H</jitter>
    <missed>all</missed><overlap>skip</overlap>
  </Schedule>
  <Schedule name="monthly"><scheduled_time>02:00</scheduled_time><business_day>3</business_day></Schedule>
  <Schedule name="often"><every>PT1H|PT2H</every><window from="08:00|09:00" to="18:00|19:00"/></Schedule>
  <Schedule name="weekly"><cron dialect="quartz">0 0 2 * * 2|0 0 3 * * 2</cron></Schedule>

  <Endpoint name="plain">
    <url>${SERVER}/v1|${SERVER}/v2</url><concurrency>3</concurrency><rate per="PT2S">50|60</rate><timeout>PT9S</timeout>
    <not_started>409</not_started><probe>/ping</probe>
    <auth type="api_key|bearer" secret="a|b"><expired from="status">440</expired></auth>
    <proxy user="me" secret="a|b">${SERVER}</proxy>
  </Endpoint>
  <Endpoint name="rest-login">
    <url>${SERVER}</url>
    <auth type="login" header="X-Session" prefix="Token" lifetime="PT5M">
      <url>/login|/enter</url><method>PUT</method><body>form</body><token>id|other</token>
      <parameters><parameter><name>user</name><value>me</value></parameter></parameters>
    </auth>
  </Endpoint>
  <Endpoint name="soap">
    <url>${SERVER}</url>
    <auth type="wsse" user="me|you" secret="a" password_form="digest" timestamp="true"/>
    <auth type="login">{login}</auth>
  </Endpoint>
  <Endpoint name="oauth">
    <url>https://127.0.0.1:9</url><tls ca="ca.pem" certificate="a.pem|b.pem" key="a.key" secret="c"/>
    <auth type="oauth2" user="me" secret="a" scope="jobs" client_auth="body"><url>/token</url></auth>
  </Endpoint>

  <Orchestration tags="money|money more">
    <Identifier was="OLD">REST</Identifier><description>For people.</description>
    <rest endpoint="rest-login|plain">
      <url>${PATH}|/other</url><method>PUT</method><body>json|form</body>
      <parameters>
        <parameter><name>a|b</name><value>1|2</value><as>integer</as></parameter>
        <parameter><name>c</name><value>Absent</value><type>dynamic</type><default>1|2</default><in>query</in></parameter>
        <parameter><name>d</name><value>due_at</value><type>context|static</type></parameter>
        <parameter><name>e</name><value>due_at</value><type>context</type><offset>P1D</offset><format>%d</format></parameter>
      </parameters>
      <job_id from="json|header" pattern="\d">id|other</job_id>
      <succeeded from="json|header">id|absent</succeeded><failed pattern="never">id</failed>
      <track endpoint="plain" every="PT1S" timeout="PT1H">
        <url>/jobs/{job_id}|/other/{job_id}</url>{body}<succeeded>id|absent</succeeded><failed>absent</failed>
        <progress>id</progress>
      </track>
      <cancel endpoint="plain"><url>/stop/{job_id}|/other/{job_id}</url>{body}<failed>absent</failed></cancel>
      <lookup endpoint="plain" settle="PT1S" timeout="PT2H">
        <url>/find/{submission_key}|/other/{submission_key}</url>{body}<job_id>id|other</job_id><not_found>gone</not_found>
      </lookup>
      <idempotent>false|true</idempotent><output name="A|B" from="json|header" pattern="\d">id|other</output>
    </rest>
    <concurrency>2</concurrency><retry attempts="2" backoff="PT1S" max_backoff="PT2S" on="submission"/>
    <then>WORK</then><history>summary</history><deadline>PT1H</deadline><start_within>PT1H</start_within>
    <label>Order {Order}</label>
  </Orchestration>
  <Orchestration>
    <Identifier>SOAP|OTHER</Identifier>
    <webservice endpoint="soap|plain">
      <url>/soap</url><wsdl>jobs.wsdl|other.wsdl</wsdl><service>A|B</service><port>Soap11|Soap12</port>
      <operation>start|other</operation>
      <parameters>
        <parameter><name>.</name><value>x</value></parameter>
        <parameter><name>h</name><value>x</value><in>soap_header</in><namespace>urn:a|urn:b</namespace></parameter>
      </parameters>
      <job_id>//id|//state</job_id><succeeded>//id</succeeded><failed>//state</failed><idempotent>true</idempotent>
      <track>{call}<succeeded>//id</succeeded></track><cancel>{call}</cancel>
      <lookup>{call}<job_id>//id</job_id><not_found>//state</not_found></lookup>
      <output name="A">//id</output>
    </webservice>
  </Orchestration>
  <Orchestration enabled="false">
    <Identifier>FETCHED</Identifier><scheduler schedule="weekly|often"/>
    <webservice endpoint="rest-login">
      <wsdl>${SERVER}/jobs.wsdl</wsdl><service>A</service><operation>status</operation>
      <parameters><parameter><name>.</name><value>x</value></parameter></parameters>
    </webservice>
  </Orchestration>
  <Orchestration>
    <Identifier>SPSS</Identifier>
    <webservice endpoint="soap" preset="spss|none">
      <jobLocationURI>a|b</jobLocationURI><notificationEnabled>true</notificationEnabled><track enabled="false"/>
    </webservice>
  </Orchestration>
  <Orchestration>
    <Identifier>SPSS_REST</Identifier>
    <rest endpoint="oauth"><jobLocationURI>a|b</jobLocationURI><notificationEnabled>true</notificationEnabled></rest>
  </Orchestration>
  <Orchestration>
    <Identifier>POM</Identifier>
    <rest endpoint="plain" preset="oracle-pom|none">
      <schedule>A|B</schedule><cycleName>A|B</cycleName><flowName>F</flowName><processName>P</processName>
    </rest>
  </Orchestration>
  <Orchestration>
    <Identifier>UTILITIES</Identifier>
    <rest endpoint="plain" preset="oracle-utilities">
      <batchControl>A|B</batchControl><threadCount>2</threadCount><jobStatus>job</jobStatus><runStatus>run</runStatus>
    </rest>
  </Orchestration>

  <Orchestration>
    <Identifier>MAIL</Identifier>
    <email timeout="PT9S" idempotent="true" concurrency="2" user="me|you" secret="a|b" tls="true" ca="ca.pem">
      <url>smtp://127.0.0.1:9|smtps://127.0.0.1:9</url><from>a@example.com|b@example.com</from>
      <to>a@example.com|b@example.com</to><subject>a|b</subject><body>{run_id}</body>
      <parameters><parameter><name>run_id</name><value>x</value></parameter></parameters>
    </email>
  </Orchestration>
  <Orchestration for_each="billing|rating">
    <Identifier>COMMAND</Identifier><scheduler schedule="daily"/>
    <command timeout="PT9S" idempotent="true" concurrency="2" grace="PT1S" succeeds_on="0 1">
      <arg>true|false</arg><arg>${AREA}</arg><directory>..</directory>
      <parameters><parameter><name>A</name><value>x</value><in>env</in></parameter></parameters>
    </command>
  </Orchestration>
  <Instance name="EAST" product="rating" timezone="Europe/Oslo"><Variable name="AREA">e</Variable></Instance>
  <Orchestration for_each="rating"><Identifier>OFTEN</Identifier><scheduler schedule="often"/>{work}</Orchestration>
  <Orchestration><Identifier>MONTHLY</Identifier><scheduler schedule="monthly"/>{work}</Orchestration>
  <Orchestration><Identifier>WEEKLY</Identifier><scheduler schedule="weekly"/>{work}</Orchestration>
  <Orchestration>
    <Identifier>FLOW</Identifier>
    <scheduler>
      <scheduled_time>02:00|03:00</scheduled_time><duration_in_days>2</duration_in_days><calendar>days|others</calendar>
      <start>2900-01-01T00:00</start><end>2901-01-01T00:00</end><timezone>Asia/Tokyo</timezone><jitter>PT1H</jitter>
      <missed>all</missed><overlap>skip</overlap>
    </scheduler>
    <flow timeout="PT9S" idempotent="true" concurrency="2" grace="PT1S">flow.py:a|flow.py:b</flow>
    <parameters into="list|other" name_field="k" value_field="v"><parameter><name>a</name><value>1</value></parameter></parameters>
    <parameters into="text" joined_by=";"><parameter><name>a</name><value>1</value></parameter></parameters>
    <before>flow.py:a</before>{work}<after>flow.py:a</after><request_schema>request.xsd</request_schema>
  </Orchestration>
  <Calendar name="others"/>
  <Orchestration>
    <Identifier>EXTERNAL</Identifier>{work}
    <scheduler><cron>0 2 * * 2|0 3 * * 2</cron><queue_name consumer="external">OUT|OTHER</queue_name></scheduler>
  </Orchestration>
  <Orchestration>
    <Identifier>WINDOW</Identifier>{work}<scheduler><every>PT1H|PT2H</every><window from="08:00" to="18:00"/></scheduler>
  </Orchestration>
  <Orchestration>
    <Identifier>THIRD</Identifier>{work}<scheduler><scheduled_time>02:00</scheduled_time><business_day>3</business_day></scheduler>
  </Orchestration>
  <Orchestration><Identifier>FIRST</Identifier>{work}<slices start="2900-01-01T00:00" duration="P1D"/></Orchestration>
  <Orchestration>
    <Identifier>LOAD</Identifier>{work}
    <slices start="2900-01-01T00:00|2900-02-01T00:00" duration="P1D|P2D" lag="PT1H" parallel="9" after="FIRST"
        end="2901-01-01T00:00" keep_pace="true|false"/>
  </Orchestration>

  <Orchestration><Identifier>SQL</Identifier>{flow}<sql database="db"><statement>SELECT 1</statement></sql></Orchestration>
  <Orchestration>
    <Identifier>EXTRACT</Identifier>{flow}
    <extract database="db"><file>file-storage://files/out/a.csv</file><query>SELECT 1</query></extract>
  </Orchestration>
  <Orchestration>
    <Identifier>IMPORT</Identifier>{flow}<on_file>in/*.csv</on_file>
    <import database="db"><file>in/a.csv</file><table>t</table></import>
  </Orchestration>

  <Orchestration><Identifier>WORK</Identifier>{work}</Orchestration>
  <Orchestration>
    <Identifier>WORKFLOW</Identifier><concurrency per="Customer|Order">1|2</concurrency>
    <workflow>
      <step name="first" starts="WORK"/>
      <step name="each|every" starts="WORK|FIRST" after="first" when="fields.A" on_failure="continue"
            for_each="fields.Line|fields.Row" as="Line" parallel="2" undo="WORK">
        <field name="A|B">item|fields.B</field>
      </step>
      <approval name="ask|check" after="first" when="fields.A" on_failure="continue" timeout="P1D">Go on?</approval>
      <wait name="paid|sent" after="first" when="fields.A" on_failure="continue" match="Customer|Order" timeout="P1D"/>
      <wait name="rest" for="P1D|P2D"/>
      <output name="A|B">fields.A|fields.B</output>
    </workflow>
  </Orchestration>
  <Orchestration>
    <Identifier>FLAKY</Identifier><rest><url>${SERVER}/flaky</url><track enabled="false"/></rest>
  </Orchestration>
  <Alert on="unknown failed" starts="WORK" for="money FLAKY" at_most_every="PT1M"/>
  <Batch name="B" timezone="Asia/Tokyo" first_day="2027-01-04" advance_once_repaired="true">
    <application name="app" throttle="2" enabled="true"/>
    <callback mode="ALL|NONE" endpoint="plain|rest-login">
      <url>/told</url><retry/><parameters><parameter><name>a</name><value>1</value></parameter></parameters>
    </callback>
    <cycle name="night|late" kind="nightly|hourly" for_day="same">
      <scheduler><scheduled_time>20:00</scheduled_time></scheduler>
      <job_flow name="f|g">
        <job name="one" starts="WORK" application="app" days="MON TUE" skip_on_error="true" enabled="true" arguments="-x"/>
        <job name="two|second" starts="FLAKY" after="one" then="B/extra/p"/>
      </job_flow>
    </cycle>
    <cycle name="extra" kind="adhoc" exclusive="false|true">
      <process name="p" exclusive="false|true"><job name="three" starts="WORK" external="file"/></process>
      <process name="q" exclusive="true"><job name="four" starts="WORK"/></process>
      <process name="r"><job name="five" starts="WORK"/></process>
    </cycle>
  </Batch>
  <Batch name="C|D">
    <cycle name="c" kind="hourly"><job_flow name="f"><job name="j" starts="WORK"/></job_flow></cycle>
  </Batch>
</BatchOrchestration>
